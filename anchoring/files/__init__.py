"""Errors, atomic writes, hashes and format versions. Private."""

"""Atomic writes, versioned containers and content hashes."""

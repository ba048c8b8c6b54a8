"""Processes, loader workers and terminal output, which every stage needs. Private."""

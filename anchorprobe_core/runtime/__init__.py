"""Ranks, devices, loader workers and the terminal."""

"""Doing the plan: the runner, and a file for each stage."""

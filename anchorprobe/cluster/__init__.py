"""Handing the plan to SLURM."""

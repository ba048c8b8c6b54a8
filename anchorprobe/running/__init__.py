"""Doing steps: in this process, in a pool of jobs, or in ranks. What a step is about is not known here."""

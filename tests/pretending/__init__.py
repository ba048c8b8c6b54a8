"""Pretend GPUs, on which the branches for CUDA and for Apple's MPS run without one."""

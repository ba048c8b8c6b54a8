"""Keeping the memory that a pass frees for the next pass."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_USUAL = 32 << 20
"""The size up to which glibc keeps blocks by itself, once it has seen them freed."""
_USUAL_PAD = 128 << 10


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """glibc gives a batch's activations back to the system, and faulting them in again slows a pass by a fifth."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    # Older ones refuse the larger threshold.
    if libc.mallopt(_M_MMAP_THRESHOLD, 8 * _USUAL) or libc.mallopt(_M_MMAP_THRESHOLD, _USUAL):
        libc.mallopt(_M_TRIM_THRESHOLD, 32 * _USUAL)
        libc.mallopt(_M_TOP_PAD, 2 * _USUAL)  # The size of a thread's heaps, which go when empty unless it is this.
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, _USUAL)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _USUAL)
        libc.mallopt(_M_TOP_PAD, _USUAL_PAD)
        libc.malloc_trim(0)

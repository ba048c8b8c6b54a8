"""`make gpu` runs these on the machine's GPU, and `make test` on a pretend CUDA and a pretend MPS."""

import os
from contextlib import contextmanager

import pytest

from anchorprobe_core.runtime.ranks import environment
from tests.making import forget_accelerates_device
from tests.pretending.machine import placement

HAS_GPU = "ANCHORPROBE_GPU" in os.environ
"""`make gpu` sets it, and its dry run too. Then new processes have the GPU as well."""
compiles = pytest.mark.skipif(not HAS_GPU, reason="a pretend GPU compiles nothing, so the dry run is enough")
real_only = pytest.mark.skipif(not HAS_GPU or placement() is not None, reason="needs a real GPU")


@contextmanager
def on_the_cpu():
    forget_accelerates_device()
    with environment({"ACCELERATE_USE_CPU": "1"}):
        yield
    forget_accelerates_device()

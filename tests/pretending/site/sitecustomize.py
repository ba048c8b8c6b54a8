"""With this folder on PYTHONPATH, every process of a dry run has the pretend GPUs that CUDA_VISIBLE_DEVICES names."""

import os

if os.environ.get("CUDA_VISIBLE_DEVICES"):
    from tests.pretending.machine import pretend

    (_for_good := pretend("cuda")).__enter__()

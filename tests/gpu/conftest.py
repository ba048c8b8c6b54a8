import pytest

from anchorprobe_core.runtime.devices import KINDS, chosen_device
from tests.gpu import HAS_GPU

GPUS = [name for name, kind in KINDS.items() if kind.is_gpu]


@pytest.fixture(params=["present"] if HAS_GPU else GPUS)
def gpu(request, pretended, blank_figures):
    if not HAS_GPU:
        pretended(request.param)
    assert chosen_device().is_gpu
    return chosen_device()


@pytest.fixture
def cuda(pretended, blank_figures):
    if not HAS_GPU:
        pretended("cuda")
    elif chosen_device().place.type != "cuda":
        pytest.skip("needs CUDA")
    return chosen_device()

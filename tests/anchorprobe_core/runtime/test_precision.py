import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from anchorprobe_core.runtime.devices import CPU, Device
from anchorprobe_core.runtime.precision import autocast, inferring, tf32


@pytest.mark.parametrize(
    "users",
    [
        "pass",
        "torch.set_float32_matmul_precision('medium')",
        "matmul.allow_tf32, cudnn.allow_tf32 = True, False",
        "matmul.fp32_precision, cudnn.conv.fp32_precision = 'tf32', 'ieee'",
    ],
)
def test_tf32_sets_old_and_new_switches_alike_and_puts_back_the_users(users):
    matmul, cudnn, on_cpu = torch.backends.cuda.matmul, torch.backends.cudnn, torch.backends.mkldnn.matmul

    def newer():
        return [switch.fp32_precision for switch in (matmul, cudnn.conv, cudnn.rnn, on_cpu)]

    with tf32(False):  # So that the other tests get theirs back.
        exec(users, {"torch": torch, "matmul": matmul, "cudnn": cudnn})
        before = newer()
        for allowed, word in ((True, "tf32"), (False, "ieee")):
            with tf32(allowed):
                assert torch.get_float32_matmul_precision() == ("high" if allowed else "highest")
                assert (matmul.allow_tf32, cudnn.allow_tf32, newer()) == (allowed, allowed, [word] * 3 + ["ieee"])
            assert newer() == before
        assert "medium" not in users or torch.get_float32_matmul_precision() == "medium"


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@torch.no_grad()
def test_half_precision_on_a_processor_without_it_is_computed_wide_and_rounds_as_torchs_own(monkeypatch, precision):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.Linear(288, 64))
    x, computed = torch.randn(8, 3, 8, 8), []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            computed.extend([args[0].dtype] * (func.__name__ in ("convolution.default", "addmm.default")))
            return func(*args, **kwargs or {})

    with autocast(CPU, precision):
        expected = net(x)
    monkeypatch.setattr(Device, "computes_in", lambda *_: False)
    with Watch(), inferring(CPU, precision):
        found = net(x)
    assert computed == [torch.float32] * 2 and found.dtype == expected.dtype
    assert (found - expected).float().norm() < 0.3 * (net(x) - expected).norm()

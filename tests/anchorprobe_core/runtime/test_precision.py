import pytest
import torch

from anchorprobe_core.runtime.precision import tf32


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

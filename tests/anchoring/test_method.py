import pytest
import torch
import torch.nn.functional as F
from torch import nn

from anchoring import Anchored, draw_mask, masked_loss, widen_stem


@pytest.mark.parametrize("dim", [1, -1])
def test_masking_zeroes_the_reference_and_leaves_the_residual(dim):
    x, r = torch.randn(2, 4, 3, 5)
    masked = torch.tensor([True, False, True, False])
    first, second = Anchored(nn.Identity(), dim)(x, r, masked=masked).chunk(2, dim)
    assert torch.equal(second, x - r)
    assert torch.equal(first[~masked], r[~masked])
    assert not first[masked].any()


def test_a_reference_without_a_batch_axis_is_refused():
    with pytest.raises(ValueError, match="as many axes"):
        Anchored(nn.Identity())(torch.zeros(3, 3), torch.zeros(3))


@pytest.mark.parametrize("per", ["batch", "sample"])
def test_masks_come_at_rate_alpha(per):
    generator = torch.Generator().manual_seed(0)
    masks = torch.stack([draw_mask(8, 0.2, per=per, generator=generator) for _ in range(4000)])
    assert masks.float().mean() == pytest.approx(0.2, abs=0.02)
    assert (masks.any(1) == masks.all(1)).all() == (per == "batch")


def test_masked_loss_is_cross_entropy_toward_the_chosen_target():
    logits, labels = torch.randn(4, 5), torch.tensor([0, 1, 2, 3])
    masked = torch.tensor([True, False, False, True])
    targets = torch.where(masked[:, None], 0.2, F.one_hot(labels, 5))
    torch.testing.assert_close(masked_loss(logits, labels, masked), F.cross_entropy(logits, targets))
    kept = masked_loss(logits, labels, masked, masked_target="label")
    torch.testing.assert_close(kept, F.cross_entropy(logits, labels))


@pytest.mark.parametrize("warm_start", [True, False])
def test_only_a_warm_started_stem_ignores_the_reference(warm_start):
    layer, (x, r) = nn.Linear(6, 4), torch.randn(2, 5, 6)
    before = layer(x)
    widen_stem(layer, warm_start=warm_start)
    assert torch.allclose(Anchored(layer)(x, r), before, atol=1e-5) == warm_start

"""The attentive head on arrays of tokens."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import r2_score, roc_auc_score

from anchorprobe.task.classes import Classes
from anchorprobe.task.values import Labels, Quantities
from benchmarks.attentive import one_telling_patch
from probe import attention
from probe.kinds.attentive import Attentive
from probe.method import Examples


def fitted(tokens, labels, task=None, groups=None, **settings):
    names, alone = list(map(str, range(labels.shape[1] if task else labels.max() + 1))), np.arange(len(labels))
    groups = alone if groups is None else groups
    examples = Examples(names, {"mean": tokens}, labels, alone, groups, task or Classes(), None)
    return Attentive(kind="attentive", **settings).fit(examples)


def test_it_finds_the_one_patch_that_tells_the_class_in_a_few_hundred_images():
    tokens, labels = one_telling_patch(800, 49, 64, classes=4)
    linear = LogisticRegressionCV(l1_ratios=[0], scoring="accuracy", use_legacy_attributes=False)
    on_the_mean = linear.fit(tokens[:300].mean(1), labels[:300]).score(tokens[300:].mean(1), labels[300:])
    head = fitted(tokens[:300], labels[:300])
    assert np.mean(head.logits(tokens[300:]).argmax(1) == labels[300:]) > on_the_mean + 0.2


def test_it_fits_several_labels_and_quantities_with_unknown_values():
    tokens, classes = one_telling_patch(600, 9, 32, classes=3)
    unknown = np.where(np.random.default_rng(0).random((300, 2)) < 0.2, np.nan, 0)
    flags = np.stack([classes == 0, classes != 1], 1)
    head = fitted(tokens[:300], flags[:300] + unknown, Labels(), learning_rates=[0.01])
    assert roc_auc_score(flags[300:], head.logits(tokens[300:])) > 0.95
    prices = 1e6 + flags * [5e4, 20]
    head = fitted(tokens[:300], prices[:300] + unknown, Quantities(), learning_rates=[0.01])
    assert r2_score(prices[300:], head.logits(tokens[300:])) > 0.7


def test_the_rate_is_chosen_on_whole_groups_that_it_was_not_trained_on(monkeypatch):
    tokens, labels = one_telling_patch(120, 9, 32, classes=2)
    groups, calls = np.arange(120) // 4, []
    for name, place in (("trained", 0), ("scores", 1)):
        own = getattr(attention._Trainer, name)
        spy = lambda self, *given, own=own, place=place: (calls.append(given[place]), own(self, *given))[1]  # noqa: E731
        monkeypatch.setattr(attention._Trainer, name, spy)
    head = fitted(tokens, labels, groups=groups, learning_rates=[1e-7, 0.01, 1e4], epochs=5)
    *tried, last = calls
    assert tried
    assert all(set(groups[fit]).isdisjoint(groups[held]) for fit, held in zip(tried[::2], tried[1::2], strict=True))
    assert (head.fit["learning_rate"], len(last)) == (0.01, 120)


@pytest.mark.parametrize("queries", [1, 3, 40])
def test_one_image_of_each_class_is_enough_and_a_head_does_not_depend_on_its_batch(queries):
    tokens = np.random.default_rng(0).normal(5, 3, (3, 4, 16)).astype(np.float16)
    head = fitted(tokens, np.arange(3), queries=queries, epochs=30)
    assert head.logits(tokens).argmax(1).tolist() == [0, 1, 2]
    np.testing.assert_allclose(head.logits(tokens[:1]), head.logits(tokens)[:1], atol=1e-4)

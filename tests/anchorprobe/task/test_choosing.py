from types import SimpleNamespace

import pytest

from anchorprobe.config.settings import EvaluationSettings
from anchorprobe.task.choosing import task_of


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        ("PNEUMONIA", "NORMAL", "PNEUMONIA"),
        ("Parasitized", "Uninfected", "Parasitized"),
        ("glioma", "no_tumor", "glioma"),
        ("COVID", "non-COVID", "COVID"),
        ("1", "0", "1"),
        ("Yes", "No", "Yes"),
        ("normal", "abnormal", "abnormal"),
        ("1", "2", "2"),
        ("clear", "nodule", "nodule"),
        ("normal", "benign", "benign"),
    ],
)
def test_the_positive_class_goes_by_the_names_and_then_by_rarity(common, rare, positive):
    train = SimpleNamespace(classes=[common, rare, common])
    task, choices = task_of("classes", EvaluationSettings(dataset="d", metric="auroc"), train, is_training=True)
    assert task.positive == positive
    assert choices == [f'the positive class is "{positive}"']

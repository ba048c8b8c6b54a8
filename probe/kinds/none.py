"""`kind: none`."""

from probe.heads import LinearHead
from probe.method import Examples, Method


class OwnClassifier(Method):
    """The model's pretrained classifier, as it is."""

    called = "the model's own classifier"
    head = LinearHead
    is_fitted = False
    is_classifier = True

    def fit(self, examples: Examples) -> LinearHead:
        return LinearHead(examples.classes, *examples.model.classifier())


KIND = OwnClassifier

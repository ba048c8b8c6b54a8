"""`kind: zero_shot`."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from anchorprobe_core.errors import listing
from anchorprobe_core.settings import as_list
from probe.heads import LinearHead, unit_rows
from probe.method import Examples, Method
from probe.words import words_for


def _with_a_gap(prompt: str) -> str:
    if "{}" not in prompt:
        raise ValueError(f'"{prompt}" has no {{}} for the name of the class')
    return prompt


Prompts = Annotated[list[Annotated[str, AfterValidator(_with_a_gap)]], BeforeValidator(as_list)]


class ZeroShot(Method):
    """The classes are [described to the model's text tower](../method/probes.md#zero-shot), and nothing is fitted."""

    called = "a zero-shot classifier"
    head = LinearHead
    is_fitted = False
    needs_text = True
    pooling = "model"

    prompts: Prompts = Field(default=["a photo of a {}."], min_length=1, max_length=1000)
    """`{}` stands for the name of the class. The embeddings of several are averaged."""
    names: dict[str, str] = Field(default={})
    """From a class, as the data has it, to the words for it. In others, underscores and WordNet ids become words."""

    def texts(self, classes: list[str]) -> list[list[str]]:
        return [[prompt.replace("{}", words) for prompt in self.prompts] for words in words_for(classes, self.names)]

    def described(self, classes: list[str]) -> Iterator[str]:
        more = f", and {len(self.prompts) - 1} more for each class" if self.prompts[1:] else ""
        yield "the prompts are " + listing((f'"{own[0]}"' for own in self.texts(classes)), 3) + more

    def fit(self, examples: Examples) -> LinearHead:
        embeddings, scale = examples.model.embedded(self.texts(examples.classes))
        coef = scale * unit_rows(unit_rows(embeddings).mean(1))
        return LinearHead(examples.classes, coef, np.zeros(len(coef), coef.dtype), l2=True)


KIND = ZeroShot

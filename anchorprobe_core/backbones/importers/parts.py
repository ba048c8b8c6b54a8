"""Finding the backbone in a file that also holds heads, decoders, optimisers or a second copy."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from torch import Tensor, nn

from anchorprobe_core.backbones.backbone import needed_keys, tensors_of
from anchorprobe_core.backbones.importers.state_files import StateFile
from anchorprobe_core.errors import UserError, listing, unknown

_WRAPPERS = ("module", "_orig_mod")
_FOR_TRAINING = re.compile(r"head|^fc|classifier|decoder|predict|proj|proto|mask_token|queue|cent(er|re)|loss")
_TOP = "."


class Part(NamedTuple):
    file: StateFile
    prefix: str

    @property
    def state(self) -> dict[str, Tensor]:
        tensors = self.file.tensors.items()
        return {key.removeprefix(self.prefix): value for key, value in tensors if key.startswith(self.prefix)}

    @property
    def words(self) -> list[str]:
        return self.prefix.split(".")[:-1]

    @property
    def name(self) -> str:
        return ".".join(word for word in self.words if word not in _WRAPPERS) or _TOP

    def choices(self, left_out: Iterable[str] = ()) -> list[str]:
        """What is taken and what is not, if there is anything to choose. `left_out` are keys of `state`."""
        outside = (key.split(".") for key in self.file.tensors if not key.startswith(self.prefix))
        others = [*map(self._branch, outside), *(self._branch([*self.words, *key.split(".")]) for key in left_out)]
        if self.name == _TOP and not others:
            return []
        kind = "the moving average" if self.name.partition(".")[0].endswith("_ema") else "the weights"
        text = f"of {self.file.name}, it takes {kind}" + ("" if self.name == _TOP else f" under {self.name}")
        return [text + (f", and not {listing(dict.fromkeys(others))}" if others else "")]

    def _branch(self, words: list[str]) -> str:
        """The key, up to the word at which it parts from the backbone's way."""
        shared = next((n for n, (a, b) in enumerate(zip(words, self.words, strict=False)) if a != b), len(self.words))
        return ".".join(word for word in words[: shared + 1] if word not in _WRAPPERS)


def part_holding(file: StateFile, needed: Collection[str], wanted: str | None) -> Part:
    """The part with all the `needed` keys. Failing that, the one with the most, whose loading names the rest."""
    counts = _counts(file.tensors, set(needed))
    parts = [Part(file, prefix) for prefix, _ in counts.most_common()]
    whole = [part for part in parts if counts[part.prefix] == len(needed)]
    if wanted is not None:
        named = _named(whole, wanted) or _named(parts, wanted)[:1]
        if not named:
            raise UserError(unknown("part", wanted, (part.name for part in whole or parts[:1]), file.name))
        parts, whole = named, [part for part in named if part in whole]
    elif file.nests:
        usual = [part for part in whole if part.words[:1] == file.nests[:1]]
        if len(usual) == 1 and set(usual[0].words[1:]) <= {*_WRAPPERS, "net"}:
            return usual[0]
    if len(whole) > 1:
        names = [part.name for part in whole]
        names = names if len(set(names)) == len(names) else [part.prefix[:-1] or _TOP for part in whole]
        raise UserError(f"{file.name} holds {len(whole)} backbones; choose one with part: {listing(names)}")
    return (whole or parts or [Part(file, "")])[0]


def holds(file: StateFile, key: str) -> bool:
    return bool(_counts(file.tensors, {key}))


def _counts(keys: Iterable[str], needed: set[str]) -> Counter[str]:
    """How many of the needed keys stand behind each prefix."""
    starts = ((key, dot.end()) for key in keys for dot in re.finditer(r"^|\.", key))
    return Counter(key[:start] for key, start in starts if key[start:] in needed)


def _named(parts: list[Part], wanted: str) -> list[Part]:
    """By the whole name, or else by some of its words in their order, as `teacher` or `encoder_q`."""
    words = wanted.strip(".").split(".")
    return (
        [part for part in parts if part.words == words]
        or [part for part in parts if part.name == (".".join(words) or _TOP)]
        or [part for part in parts if _is_within(words, part.words)]
    )


def _is_within(words: list[str], whole: list[str]) -> bool:
    rest = iter(whole)
    return all(word in rest for word in words)


class Taken(NamedTuple):
    state: dict[str, Tensor]
    choices: list[str]
    warnings: list[str]


def taken_for(net: nn.Module, part: Part, classifiers: Collection[str] = ()) -> Taken:
    """The part, less what lies beside `net`.

    A key inside one of its layers stays, for loading to refuse: a ResNet-34 holds every key of a ResNet-18.
    """
    state, own = part.state, tensors_of(net)
    beside = [key for key in state if key not in own and not _is_inside(net, key, classifiers)]
    needed = set(needed_keys(own))
    copies = {prefix.partition(".")[0] for prefix, count in _counts(beside, needed).items() if count == len(needed)}
    tops = dict.fromkeys(key.partition(".")[0] for key in beside)
    strange = [top for top in tops if top not in copies and not _FOR_TRAINING.search(top)]
    warning = f"{listing(strange)} in {part.file.name} is left out, though it is not named like a head or a decoder"
    for key in beside:
        del state[key]
    return Taken(state, part.choices(beside), [warning] if strange else [])


def _is_inside(net: nn.Module, key: str, classifiers: Collection[str]) -> bool:
    top = key.partition(".")[0]
    if any(key.startswith(f"{name}.") for name in classifiers):
        return False
    if isinstance(getattr(net, top, None), nn.Identity) and _FOR_TRAINING.search(top):  # As in `net.fc = Identity()`.
        return False
    return hasattr(net, top) or ("token" in top and top != "mask_token")

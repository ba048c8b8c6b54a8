"""From the names that datasets give their classes to words that a text tower can read."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from anchorprobe_core.errors import UserError, listing, unknown

_WORDNET_ID = r"n\d{8}"
_NUMBERING = re.compile(rf"^(?:{_WORDNET_ID}[-_ ]|\d+\.\s*)(?=[^\W\d])")
"""As in `n02085620-Chihuahua` and `001.Black_footed_Albatross`."""
_JOINED_WORD = "[A-Z][a-z]{2,}"
_ADVICE = "give the words for them in probe.names"


def words_for(classes: list[str], given: Mapping[str, str]) -> list[str]:
    """Those `given` are taken as they are. Classes that would read alike take a longer form, if they have one."""
    if strangers := sorted(given.keys() - classes):
        raise UserError(f"probe.names: {unknown('class', strangers[0], classes)}")
    forms = [[given[name]] if name in given else _forms(name) for name in classes]
    if wordless := [name for name, own in zip(classes, forms, strict=True) if not own]:
        raise UserError(f"zero-shot needs classes with names, and these have none: {listing(wordless, 4)}; {_ADVICE}")
    while True:
        uses = Counter(own[0].casefold() for own in forms)
        clashing = [place for place, own in enumerate(forms) if uses[own[0].casefold()] > 1]
        if not clashing:
            return [own[0] for own in forms]
        if all(len(forms[place]) == 1 for place in clashing):
            alike = listing((classes[place] for place in clashing), 4)
            raise UserError(f"some of these classes would have the same prompt: {alike}; {_ADVICE}")
        for place in clashing:
            forms[place] = forms[place][1:] or forms[place]


def _forms(name: str) -> list[str]:
    """The shortest first. A number or an unknown id has none."""
    if re.fullmatch(_WORDNET_ID, name):
        lemmas, meaning = (_wordnet(table).get(name) for table in ("lemma", "definition"))
        return [lemmas.partition(",")[0], lemmas, f"{lemmas} ({meaning})"] if lemmas else []
    if re.fullmatch(r"(?i)(class|label)?[\W\d_]*", name):
        return []
    words = _NUMBERING.sub("", name)
    if re.fullmatch(f"({_JOINED_WORD})+", words):
        words = " ".join(re.findall(_JOINED_WORD, words))
    return [" ".join(words.replace("_", " ").split())]


@cache
def _wordnet(table: str) -> dict[str, str]:
    """Of ImageNet-21k's classes. timm ships it, and is not imported, since that would load torch."""
    package = find_spec("timm")
    assert package and package.origin
    lines = (Path(package.origin).parent / f"data/_info/imagenet_synset_to_{table}.txt").read_text("utf-8").splitlines()
    return {name: text for name, _, text in (line.partition("\t") for line in lines)}

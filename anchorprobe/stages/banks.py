"""Saving the banks that `features.references.bank` names, once work has come to depend on them."""

from collections.abc import Iterable

from anchorprobe.study.study import Study
from anchorprobe_core.backbones.checkpoint import References
from anchorprobe_core.runtime.terminal import say_remade
from anchorprobe_core.storage.damage import is_sound
from feature_cache.precomputed import Precomputed
from feature_cache.request import Request


def keep_banks(study: Study, requests: Iterable[Request | Precomputed]) -> None:
    """The keys of features and heads cover a bank's pixels, which another machine may decode differently."""
    for request in (one for one in requests if isinstance(one, Request)):
        chosen = request.settings.references
        if request.references and chosen.bank:
            file = study.bank_file(request.card, chosen.bank, chosen.seed)
            if not is_sound(file, References.read):
                say_remade(file)
                request.references.write(file)

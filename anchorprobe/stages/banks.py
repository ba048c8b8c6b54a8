"""Saving the banks that `features.references.bank` names, once work has come to depend on them."""

from collections.abc import Iterable

from anchorprobe.study.study import Study
from feature_cache.request import Request


def keep_banks(study: Study, requests: Iterable[Request]) -> None:
    """The keys of features and heads cover a bank's pixels, which another machine may decode differently."""
    for request in requests:
        chosen = request.settings.references
        if request.references and chosen.bank:
            file = study.bank_file(request.card, chosen.bank, chosen.seed)
            if not file.exists():
                request.references.write(file)

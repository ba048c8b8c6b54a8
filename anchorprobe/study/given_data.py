"""The data as `compare` is given it: a place, and perhaps some keys."""

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anchorprobe_core.data.manifest import Manifest
from anchorprobe_core.data.settings import KINDS
from anchorprobe_core.data.sources.recognition import Recognised, recognised
from anchorprobe_core.data.sources.rivals import against_folders
from anchorprobe_core.errors import UserError
from anchorprobe_core.runtime.terminal import printable

Data = str | os.PathLike[str] | Mapping[str, Any]
KEYS_ADVICE = "any key of the dataset can be given, as in `--data-key kind=folders`, or from Python in a mapping"
_SAY_NOTHING = {"labels", "metadata", "annotations", "images", "kfold"}


@dataclass(frozen=True)
class GivenData:
    """With its `keys` complete. `found` is None if the user has said its kind."""

    name: str
    path: Path
    keys: dict[str, Any]
    found: Recognised | None

    @classmethod
    def of(cls, data: Data) -> "GivenData":
        """A mapping may give the place as `root` or `path`, whatever the kind."""
        keys = dict(data) if isinstance(data, Mapping) else {"path": data}
        given = keys.pop("path", None) or keys.pop("root", None)
        if not isinstance(given, str | os.PathLike):
            raise UserError("the data needs a `path` or a `root`")
        place = os.fspath(given)
        if keys.keys() & {"layout", "pattern", "labels"}:
            keys.setdefault("kind", "folders")
        found = None if "kind" in keys else recognised(place)
        whole = found.keys if found else {"kind": keys["kind"], _key_of_place(str(keys["kind"])): place}
        if "root" in keys and whole["kind"] in ("lists", "domainnet"):
            whole = whole | {"lists": place}
        path = Path(os.path.abspath(os.path.expanduser(place)))
        name = path.stem if path.is_file() else path.name
        name = path.parent.name if name.lower() in _SAY_NOTHING else name
        return cls(printable(name) or "data", path, whole | keys, found)

    def choices(self) -> list[str]:
        """The kind of a file goes without saying."""
        how = self.found and f"it is read as kind: {self.keys['kind']}, since {self.found.reason}"
        return [f'dataset "{self.name}": {how}'] if how and not self.path.is_file() else []

    def settle(self, manifest: Manifest) -> list[str]:
        """How it differs from the class folders that it lies among. A file that may be a stray one must agree."""
        if not self.found or self.keys["kind"] not in ("lists", "table") or not self.path.is_dir():
            return []
        is_cut = bool(self.keys.keys() & {"limit_per_class", "domains", "splits"})
        differences, are_grave = against_folders(manifest, self.path, is_cut)
        if are_grave and self.found.may_be_stray:
            how = "give that file as the data" if self.keys["kind"] == "table" else "add `--data-key kind=lists`"
            raise UserError(
                f'"{self.path}" has class folders, and {self.found.reason}, but {" and ".join(differences)}. '
                f"To go by the folders, add `--data-key kind=folders`; or else {how}"
            )
        return [f'dataset "{self.name}": read that way, {" and ".join(differences)}'] if differences else []


def with_distinct_names(datasets: Iterable[Data]) -> list[GivenData]:
    """Those of one name go by as much of the end of their paths as tells them apart."""
    given = list(map(GivenData.of, datasets))
    if not given:
        raise UserError("give at least one dataset")
    named = []
    for data in given:
        twins = [other.path.parts for other in given if other is not data and other.name == data.name]
        if data.path.parts in twins:
            raise UserError(f'"{data.path}" is given twice; to read it in two ways, write a config')
        ends = (data.path.parts[-count:] for count in itertools.count(1))
        end = next(end for end in ends if all(other[-len(end) :] != end for other in twins))
        named.append(replace(data, name=printable("-".join(end))) if twins else data)
    return named


def _key_of_place(kind: str) -> str:
    return "path" if kind in KINDS and "path" in KINDS[kind].model_fields else "root"

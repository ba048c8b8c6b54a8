"""The pictures that a checkpoint has seen, in a file that travels with it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, References, read_card
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.formats import pack_arrays, read_arrays
from anchorprobe_core.storage.hashes import short_hashes

SEEN_FILE = "seen.safetensors"


@dataclass(frozen=True, eq=False)
class Feed:
    """What one domain gave to a pretraining or a bank."""

    name: str
    pictures: np.ndarray
    """Distinct short hashes, sorted."""
    taught_classifier: bool = False


@dataclass(frozen=True)
class Seen:
    feeds: tuple[Feed, ...] = ()
    unrecorded: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The data set and domains, by name, of each pretraining of ours whose pictures are not known."""

    @classmethod
    def of(cls, weights: Path) -> "Seen":
        """What lies beside a file of weights. Without a record, its references and its recipe tell a part."""
        if (record := weights.with_name(SEEN_FILE)).exists():
            arrays, header = read_arrays(record, "seen")
            feeds = (Feed(pictures=arrays[f"feed-{place}"], **feed) for place, feed in enumerate(header["feeds"]))
            return cls(tuple(feeds), tuple((dataset, tuple(domains)) for dataset, domains in header["unrecorded"]))
        seen = cls()
        if (references := weights.with_name(REFERENCES_FILE)).exists():
            seen = cls((Feed("its references", np.unique(short_hashes(References.read(references).hashes))),))
        with suppress(UserError):  # Weights from elsewhere have no card.
            if recipe := read_card(weights).origin.get("recipe"):
                seen = replace(seen, unrecorded=((recipe["dataset"], tuple(recipe["domains"] or ())),))
        return seen

    def write(self, folder: Path) -> None:
        arrays = {f"feed-{place}": feed.pictures for place, feed in enumerate(self.feeds)}
        feeds = [{"name": feed.name, "taught_classifier": feed.taught_classifier} for feed in self.feeds]
        write_file(folder / SEEN_FILE, pack_arrays("seen", arrays, {"feeds": feeds, "unrecorded": self.unrecorded}))

    def trained_on(self, feeds: tuple[Feed, ...]) -> "Seen":
        """After a further pretraining, whose classifier replaces any before it."""
        earlier = (replace(feed, taught_classifier=False) for feed in self.feeds)
        return replace(self, feeds=(*earlier, *(replace(feed, taught_classifier=True) for feed in feeds)))

    def with_bank(self, feeds: tuple[Feed, ...]) -> "Seen":
        return replace(self, feeds=(*self.feeds, *feeds))

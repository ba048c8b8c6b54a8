"""The pictures that a checkpoint has seen, in a file that travels with it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from anchorprobe_core.backbones.checkpoint import REFERENCES_FILE, SEEN_FILE, ModelCard, References, read_card
from anchorprobe_core.errors import UserError
from anchorprobe_core.storage.atomic import write_file
from anchorprobe_core.storage.formats import pack_arrays, read_arrays
from anchorprobe_core.storage.hashes import hash_array, hash_json, short_hashes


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
    """The dataset and domains, by name, of each pretraining of ours whose pictures are not known."""

    @classmethod
    def of(cls, weights: Path) -> "Seen":
        """What lies beside a file of weights. Without a record, its references and its recipe tell a part."""
        card = None
        with suppress(UserError):  # Weights from elsewhere have no card.
            card = read_card(weights)
        if (record := weights.with_name(SEEN_FILE)).exists():
            arrays, header = read_arrays(record, "seen")
            if _training_of(card) in (None, header["training"]):
                feeds = (Feed(pictures=arrays[f"feed-{n}"], **feed) for n, feed in enumerate(header["feeds"]))
                return cls(tuple(feeds), tuple((name, tuple(domains)) for name, domains in header["unrecorded"]))
        seen = cls()
        if (references := weights.with_name(REFERENCES_FILE)).exists():
            seen = cls((Feed("its references", np.unique(short_hashes(References.read(references).hashes))),))
        if card and (recipe := card.origin.get("recipe")):
            seen = replace(seen, unrecorded=((recipe["dataset"], tuple(recipe["domains"] or ())),))
        return seen

    @classmethod
    def by_any(cls, models: Sequence["Seen"]) -> "Seen":
        feeds = {
            (one.name, hash_array(one.pictures), one.taught_classifier): one for own in models for one in own.feeds
        }
        return cls(tuple(feeds.values()), tuple(dict.fromkeys(one for own in models for one in own.unrecorded)))

    def write(self, folder: Path, card: ModelCard) -> None:
        """As the record of the model with `card`."""
        arrays = {f"feed-{place}": feed.pictures for place, feed in enumerate(self.feeds)}
        feeds = [{"name": feed.name, "taught_classifier": feed.taught_classifier} for feed in self.feeds]
        header = {"training": _training_of(card), "feeds": feeds, "unrecorded": self.unrecorded}
        write_file(folder / SEEN_FILE, pack_arrays("seen", arrays, header))

    def trained_on(self, feeds: tuple[Feed, ...]) -> "Seen":
        """After a further pretraining, whose classifier replaces any before it."""
        earlier = (replace(feed, taught_classifier=False) for feed in self.feeds)
        return replace(self, feeds=(*earlier, *(replace(feed, taught_classifier=True) for feed in feeds)))

    def with_bank(self, feeds: tuple[Feed, ...]) -> "Seen":
        return replace(self, feeds=(*self.feeds, *feeds))


def _training_of(card: ModelCard | None) -> str | None:
    """Names the pretraining of ours that made the model, so that another's record is not taken for its own."""
    if card is None or "recipe" not in card.origin:
        return None
    return hash_json([card.origin.get(key) for key in ("recipe", "seed", "images")])

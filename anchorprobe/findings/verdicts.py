"""Better, worse, the same or undecided; and what it would take to decide."""

from bisect import bisect_left
from typing import NamedTuple

from anchorprobe.findings.intervals import Estimate

_MOST = {"seeds": 100, "draws": 1000, "images": 100_000_000}
"""More than this is no advice."""


class Rule(NamedTuple):
    """How a difference is judged."""

    comparisons: int
    """That share the risk of 5%. Each look at the seeds counts as one."""
    margin: float
    """As a fraction: 0.01 for each point."""

    def verdict(self, gap: Estimate) -> str:
        width = gap.half_width(self.comparisons)
        if abs(gap.mean) + width < self._margin_of(gap):
            return "same"
        if abs(gap.mean) <= width:
            return "undecided"
        return "better" if gap.scale.metric.sign * gap.mean > 0 else "worse"

    def needed(self, gap: Estimate) -> dict[str, int]:
        """The seeds, draws or images, in all, at which an undecided gap would be decided if it held.

        Seeds alone if they will do, or else draws alone. Otherwise the large terms share the room that is left.
        """
        room = self._decisive_width(gap, abs(gap.mean)) ** 2
        terms = {sampled: term for sampled in gap.counts if (term := gap.term(sampled, self.comparisons))}
        for sampled in (sampled for sampled in terms if sampled != "images"):
            if count := self._fewest(gap, sampled, room - (sum(terms.values()) - terms[sampled])):
                return {sampled: count}
        large = [sampled for sampled, term in terms.items() if term >= room / len(terms)]
        left = room - sum(term for sampled, term in terms.items() if sampled not in large)
        counts = {sampled: self._fewest(gap, sampled, left / len(large)) for sampled in large}
        return counts if all(counts.values()) else {}

    def wants_seeds(self, gap: Estimate) -> bool:
        """Whether it is undecided, and the images alone would not keep it so wherever more seeds may move it."""
        if self.verdict(gap) != "undecided":
            return False
        lasting = gap.term("images", self.comparisons) + gap.term("draws", self.comparisons)
        reach = gap.term("seeds") ** 0.5
        ends = abs(gap.mean) + reach, max(0, abs(gap.mean) - reach)
        return lasting**0.5 < max(self._decisive_width(gap, end) for end in ends)

    def _margin_of(self, gap: Estimate) -> float:
        return self.margin * (gap.scale.point / 0.01)

    def _decisive_width(self, gap: Estimate, size: float) -> float:
        return max(size, self._margin_of(gap) - size)

    def _fewest(self, gap: Estimate, sampled: str, room: float) -> int:
        """0 if no number will do."""
        counts = range(gap.counts[sampled] + 1, _MOST[sampled] + 1)
        place = bisect_left(counts, True, key=lambda count: gap.term(sampled, self.comparisons, count) < room)
        return counts[place] if place < len(counts) else 0

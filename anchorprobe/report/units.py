"""How a score is written: a fraction in %, and R² and MAE as they are."""

from math import ceil, log10
from typing import NamedTuple

from anchorprobe.study.cells import Row
from anchorprobe.task.metrics import METRICS, Metric, Scale

_OVER_LABELS = {"average_precision": "mAP", "auroc": "mean AUROC"}


class Unit(NamedTuple):
    metric: Metric = METRICS["accuracy"]
    point: float = 0.01
    task: str | None = "classes"

    @classmethod
    def of(cls, row: Row) -> "Unit":
        return cls(METRICS[row["metric"]], row["point"], row["task"])

    @property
    def called(self) -> str:
        names = _OVER_LABELS if self.task == "multilabel" else {}
        return names.get(self.metric.name, self.metric.called)

    @property
    def title(self) -> str:
        """For the start of a sentence."""
        return self.called if self.called == "mAP" else self.called[0].upper() + self.called[1:]

    @property
    def heading(self) -> str:
        """The start of a caption."""
        if self.metric.name == "accuracy":
            return "Top-1 accuracy in %"
        if self.metric.is_fraction:
            return f"{self.title} in %"
        return self.title if self.metric.sign > 0 else f"{self.title} (lower is better)"

    @property
    def factor(self) -> int:
        return 100 if self.metric.is_fraction else 1

    @property
    def digits(self) -> int:
        """Enough for a tenth of a point."""
        return max(0, ceil(round(-log10(self.factor * self.point / 10), 9)))

    @property
    def points(self) -> str:
        """What follows a difference."""
        return " points" if self.metric.is_fraction else ""

    def axis(self, where: str = "") -> str:
        return f"{self.called} {where}".strip() + (", %" if self.metric.is_fraction else "")

    def number(self, value: float | None) -> str:
        return "n/a" if value is None else f"{self.factor * value:z,.{self.digits}f}"

    def with_sign(self, text: str) -> str:
        return f"{text}%" if self.metric.is_fraction else text

    def named(self, text: str) -> str:
        """For a sentence. A bare percentage is an accuracy."""
        return self.with_sign(text if self.metric.name == "accuracy" else f"{self.called} {text}")

    def between(self, value: float | None, low: float | None, high: float | None) -> str:
        if value is None or low is None or high is None:
            return "n/a"
        above, below = self.number(high - value), self.number(value - low)
        return f"{self.number(value)} ± {above}" if above == below else f"{self.number(value)} +{above}/−{below}"

    def with_bounds(self, value: float | None, half_width: float | None) -> str:
        """A score and its interval, which is cut short where the metric ends."""
        if value is None or half_width is None:
            return "n/a"
        return self.between(value, *Scale(self.metric).bounds(value, half_width))

    def margin(self, fraction: float) -> str:
        if not self.metric.is_fraction:
            return self.number(100 * fraction * self.point)
        return "1 point" if fraction == 0.01 else f"{100 * fraction:g} points"

    def best(self, values: list[float]) -> float:
        return max(values, key=lambda value: self.metric.sign * value)

    def shade(self, value: float, values: list[float]) -> float:
        """From 0 to 1 for the best possible; for a metric without two ends, from the worst of `values` to the best."""
        if self.metric.is_fraction:
            return value
        worst = min(values) if self.metric.sign > 0 else max(values)
        return abs(value - worst) / (max(values) - min(values) or 1)

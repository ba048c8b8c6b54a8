"""What all figures share: their style, their panels, and their bytes."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Mapping

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchorprobe.report.tables import Row
from anchorprobe_core.runtime.terminal import printable

_STYLE = {
    "text.parse_math": False,  # A dollar sign in a name is a dollar sign.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "anchorprobe",
}
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's, which the colour-blind can tell apart."""
_MARKERS = "os^DvP"
_LABEL = 48
Drawing = Callable[[], Figure]


def render(draw: Drawing) -> dict[str, bytes]:
    """The figure's bytes by file suffix."""
    files = {}
    # The user's own settings are left out: a notebook's would otherwise change the report.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        for kind, metadata in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
            figure.savefig(buffer := io.BytesIO(), format=kind, metadata=metadata)
            files[kind] = buffer.getvalue()
            figure.set_layout_engine(None)  # Laying out takes longer than drawing.
    return files


def label(text: str) -> str:
    """Short enough to leave room for the plot. The ends of names tell them apart."""
    text = printable(text)
    return text if len(text) <= _LABEL else f"{text[: _LABEL // 2]}…{text[-_LABEL // 2 :]}"


def panels(titles: list[str], width: float, height: float, across: int) -> tuple[Figure, list[Axes]]:
    columns = min(across, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((width * columns, height * rows), layout="constrained")
    made = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for panel, title in zip(made, titles, strict=True):
        spaced = re.sub(r"(?=\()|(?<=,)", " ", printable(title))  # So that a sweep's name breaks between its parts.
        panel.set_title(textwrap.fill(spaced, int(12 * width), break_on_hyphens=False))
    return figure, made


def look(index: int) -> Row:
    """Of the index-th line. The first 42 differ."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)], "markersize": 4}


def add_legend(figure: Figure, lines: Mapping[str, Artist]) -> None:
    """Below the panels, in room that is added for it."""
    labels, (width, height) = list(map(label, lines)), figure.get_size_inches()
    entry = 0.55 + 0.062 * max(map(len, labels))
    columns = max(1, min(len(labels), int(width / entry)))
    figure.set_size_inches(max(width, entry), height + 0.1 + 0.18 * math.ceil(len(labels) / columns))
    # The texts are set afterwards, since matplotlib drops a label that starts with an underscore.
    options: Row = {"loc": "outside lower center", "ncols": columns, "frameon": False, "fontsize": 8}
    legend = figure.legend(list(lines.values()), ["x"] * len(labels), columnspacing=1, **options)
    for text, name in zip(legend.get_texts(), labels, strict=True):
        text.set_text(name)

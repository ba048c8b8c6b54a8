"""Tables as CSV, Markdown and LaTeX. In each, a user's name stays text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from anchorprobe.report.tables import Best, Table
from anchorprobe_core.runtime.terminal import printable

_SYMBOLS = (
    "α alpha β beta γ gamma δ delta ε epsilon ζ zeta η eta θ theta κ kappa λ lambda μ mu ν nu ξ xi π pi ρ rho "
    "σ sigma τ tau φ phi χ chi ψ psi ω omega Γ Gamma Δ Delta Θ Theta Λ Lambda Π Pi Σ Sigma Φ Phi Ψ Psi Ω Omega "
    "→ to ≤ leq ≥ geq ≈ approx ≠ neq ∞ infty"
)
"""Those of hyper-parameters, which pdfLaTeX does not take as they are."""
_LATEX = str.maketrans(
    {
        **{char: "\\" + char for char in "&%$#_{}"},
        **{char: "{" + char + "}" for char in "[]*`"},  # After \\ or beside a twin, these mean something.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
        "§": r"\S{}",
        "¶": r"\P{}",
        **{char: f"$\\{name}$" for char, name in re.findall(r"(\S) (\w+)", _SYMBOLS)},
        "−": "$-$",
        "²": r"\textsuperscript{2}",
    }
)
_FORMULA = re.compile(r"(?![-+][0-9]+(\.[0-9]+)?(e[-+][0-9]+)?\Z)[-=+@\t\r]")
"""A plain number, such as the class -1, is none."""
_PAPER_COLUMNS, _PAGE_LINES = 8, 40
_FLOAT = "\\begin{table}[tbp]\n\\centering\n%s\n\\smallskip\n%s\n\\end{table}\n"
_FITTED = "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%%\n%s}"
"""Scaled down if it is wider than the text."""


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    """A name that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows(map(cell, row.values()) for row in rows)
    return text.getvalue()


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        inert = re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(text))
        return f"**{inert}**" if isinstance(text, Best) else inert

    rule = ["---" if index < table.text_columns else "---:" for index in range(len(table.header))]
    lines = [map(escaped, table.flat_header()), rule, *(map(escaped, row) for row in table.rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escaped(table.caption)}\n"


def as_latex(table: Table, label: str) -> str:
    """For the booktabs package: a `tabular`, or for a paper a float with its caption, which also needs graphicx."""
    if not table.is_for_paper:
        return f"% {printable(table.caption)}\n{_tabular(table)}\n"
    bands = list(map(_tabular, table.bands(_PAPER_COLUMNS)))
    together = max(1, _PAGE_LINES // (len(table.rows) + 3))
    floats = [_FITTED % _stacked(bands[start : start + together]) for start in range(0, len(bands), together)]
    captions = [rf"\caption{{{_tex(table.caption)}}}\label{{tab:{label}}}"]
    captions += [rf"\caption{{Table~\ref{{tab:{label}}}, continued.}}"] * (len(floats) - 1)
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "".join(
        _FLOAT % pair for pair in zip(captions, floats, strict=True)
    )


def _stacked(bands: list[str]) -> str:
    """As one box, so that all are scaled alike."""
    if len(bands) == 1:
        return bands[0]
    return "\\begin{tabular}{@{}l@{}}\n" + " \\\\ \\addlinespace\n".join(bands) + "\n\\end{tabular}"


def _tex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))


def _line(cells: Sequence[str], text_columns: int) -> str:
    def number(cell: str) -> str:
        value, _, rest = map(_tex, cell.partition(" "))
        value = rf"\textbf{{{value}}}" if isinstance(cell, Best) else value
        rest = rest.replace(r"$\pm$ ", r"$\pm$\,") if rest.startswith("$") else f" {rest}"
        return rf"{value}\,{{\scriptsize{rest}}}" if rest.strip() else value

    return " & ".join([*map(_tex, cells[:text_columns]), *map(number, cells[text_columns:])]) + r" \\"


def _tabular(table: Table) -> str:
    above, rules, first = [], "", 1
    for name, count in table.spans():
        above.append(rf"\multicolumn{{{count}}}{{c}}{{{_tex(name)}}}")
        rules += rf"\cmidrule(lr){{{first}-{first + count - 1}}}" if name else ""
        first += count
    head = [" & ".join(above) + r" \\", rules] if rules else []
    numbers = len(table.header) - table.text_columns
    columns = "l" * table.text_columns + ("c" if table.is_for_paper else "r") * numbers
    rows = [_line(row, table.text_columns if table.is_for_paper else len(row)) for row in table.rows]
    body = [r"\toprule", *head, _line(table.header, len(table.header)), r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"])

"""Tables, and the main findings, as terminal text."""

from dataclasses import replace

from rich import box
from rich.measure import Measurement
from rich.table import Table as RichTable
from rich.text import Text

from anchorprobe.report.paper import paper_table
from anchorprobe.report.tables import Best, Row, Table, by_evaluation, verdict_table
from anchorprobe_core.runtime.terminal import console, printable, say

_COLUMNS = 7


def show(results: Row) -> None:
    for choice in results["choices"]:
        say(f"chosen: {choice}")
    for name, part in by_evaluation(results).items():
        *bands, last = paper_table(part).bands(_COLUMNS)
        for table in (*(replace(band, caption="") for band in bands), last, verdict_table(part)):
            print_table(table, f"{name}: {table.title}")
    say("")
    for warning in results["warnings"]:
        say(f"warning: {warning}")
    if results["note"]:
        say(results["note"])
    for answer in results["answers"]:
        console.print(Text(printable(answer), "bold"), soft_wrap=True)


def print_table(table: Table, title: str | None = None) -> None:
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(table.header):
        lines = map(printable, [table.groups[index], name] if table.groups else [name])
        shown.add_column(Text("\n".join(lines)), justify="left" if index < table.text_columns else "right")
    for row in table.rows:
        shown.add_row(*(Text(printable(cell), "bold" if isinstance(cell, Best) else "") for cell in row))
    # At full width even in a narrow terminal, since a squeezed table loses digits.
    shown.width = Measurement.get(console, console.options.update_width(10_000), shown).maximum
    console.print(Text(f"\n{printable(title or table.title)}", "bold"))
    console.print(shown, crop=False)
    if table.caption:
        console.print(Text(printable(table.caption), "dim"), soft_wrap=True)

"""Tables, and the answer, as terminal text."""

from dataclasses import replace

from rich import box
from rich.measure import Measurement
from rich.table import Table as RichTable
from rich.text import Text

from anchorprobe.report.answers import answer, cost_of_best
from anchorprobe.report.breakdowns import subgroups_table
from anchorprobe.report.paper import overview_table, paper_table
from anchorprobe.report.standings import MOST_ROWS, leading, standing_table, standings
from anchorprobe.report.tables import Best, Row, Table, by_evaluation, verdict_table
from anchorprobe_core.runtime.terminal import console, is_brief, printable, say

_COLUMNS = 7
_MOST_NOTES = 10


def show(results: Row) -> None:
    """The answer, and what could change it. Unless the command is brief, all the tables and choices come before."""
    if not is_brief():
        _show_details(results)
    if results["note"]:
        console.print(Text(f"\n{printable(results['note'])}"), soft_wrap=True)
    for standing in leading(results):
        console.print(Text(f"\n{printable(answer(results, standing))}", "bold"), soft_wrap=True)
        if cost := cost_of_best(results, standing):
            say(cost)
        print_table(standing_table(results, standing, MOST_ROWS if is_brief() else None), "")
    if results["verdict"]["ranks"] and any(about["repeats"] for about in results["evaluations"].values()):
        for band in overview_table(by_evaluation(results), results["overall"]).bands(_COLUMNS):
            print_table(replace(band, caption=""), "")
    notes = [*results["caveats"], *(f"warning: {text}" for text in results["warnings"])]
    notes += [f"chosen: {text}" for text in results["main_choices"] if is_brief()]
    if notes:
        console.print(Text("\nWhat could change the answer", "bold"))
    shown = notes[: _MOST_NOTES if is_brief() else None]
    for note in shown:
        say(note)
    if len(shown) < len(notes):
        say(f"and {len(notes) - len(shown)} more, in the report or with --verbose")


def _show_details(results: Row) -> None:
    for choice in results["choices"]:
        say(f"chosen: {choice}")
    for name, part in by_evaluation(results).items():
        subgroups = [subgroups_table(part)] if part["by_subgroup"] else []
        *bands, last = paper_table(part).bands(_COLUMNS)
        for table in (*(replace(band, caption="") for band in bands), last, verdict_table(part), *subgroups):
            print_table(table, f"{name}: {table.title}")
    for standing in (one for one in standings(results) if one not in leading(results)):
        console.print(Text(f"\n{printable(answer(results, standing))}"), soft_wrap=True)


def print_table(table: Table, title: str | None = None) -> None:
    """Under its own title, unless another is given, or an empty one."""
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(table.header):
        lines = map(printable, [table.groups[index], name] if table.groups and table.is_for_paper else [name])
        shown.add_column(Text("\n".join(lines)), justify="left" if table.is_text(index) else "right")
    for row in table.rows:
        shown.add_row(*(Text(printable(cell), "bold" if isinstance(cell, Best) else "") for cell in row))
    # At full width even in a narrow terminal, since a squeezed table loses digits.
    shown.width = Measurement.get(console, console.options.update_width(10_000), shown).maximum
    console.print(Text("" if title == "" else f"\n{printable(title or table.title)}", "bold"))
    console.print(shown, crop=False)
    if table.caption:
        console.print(Text(printable(table.caption), "dim"), soft_wrap=True)

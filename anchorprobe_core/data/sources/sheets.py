"""A CSV, TSV or parquet file as columns of text, however a spreadsheet has saved it."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from anchorprobe_core.data.sources.column import as_text
from anchorprobe_core.data.sources.table_files import holds_pictures
from anchorprobe_core.data.sources.text_files import text_of
from anchorprobe_core.errors import UserError, first_line

SAMPLE = 50
"""The header is looked for in this many rows."""
_SEPARATORS = ",;\t|"
_CHUNK = 8192
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Sheet:
    """A table whose header has been found."""

    file: Path
    columns: list[str]
    sample: list[list[str]]
    """The first rows under the header."""
    separator: str = ""
    above: int = 0
    """How many rows come before the data, the header among them."""
    width: int = 0
    """Of the widest of the first rows."""
    content: bytes = field(default=b"", repr=False)
    """In UTF-8."""

    def values(self, column: str) -> list[str]:
        """In the sample, less the empty ones."""
        place = self.columns.index(column)
        return [row[place] for row in self.sample if place < len(row) and row[place]]

    def distinct(self, columns: Sequence[str]) -> tuple[dict[str, set[str]], int]:
        """The values of each of `columns` in the whole file, less the empty ones; and how many rows have any."""
        found, count = {column: set[str]() for column in columns}, 0
        for _, values in self.read(columns) if columns else ():
            count += sum(map(any, zip(*values, strict=True)))
            for column, own in zip(columns, values, strict=True):
                found[column] |= set(own) - {"", column}
        return found, count

    def read(self, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, list[list[str]]]]:
        """In chunks: the number that a spreadsheet shows beside each row, and the rows' `columns`."""
        with _reading(self.file):
            for chunk in self._csv_chunks(columns) if self.separator else self._parquet_chunks(columns):
                yield chunk.index.to_numpy() + 1, [list(map(str.strip, texts)) for texts in chunk.to_numpy().T]

    def _csv_chunks(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        # With a column to spare, since pandas drops the cells of a row that is too long, or makes them its index.
        width = max(self.width, len(self.columns)) + 1
        options: dict[str, object] = {
            "header": None,
            "names": range(width),
            "index_col": False,
            "dtype": object,
            "na_filter": False,
        }
        options |= {"skip_blank_lines": False, "skipinitialspace": True, "chunksize": _CHUNK}
        with pd.read_csv(io.BytesIO(self.content), sep=self.separator, **options) as chunks:
            for chunk in chunks:
                cells = chunk.loc[self.above :]
                spilt = (cells.iloc[:, len(self.columns) :].to_numpy() != "").any(1)
                if spilt.any():
                    raise UserError(
                        f"{self.file}, row {cells.index[spilt][0] + 1} has more cells than the header; "
                        f'put quotes around a value that holds "{self.separator}"'
                    )
                yield cells[list(map(self.columns.index, columns))]

    def _parquet_chunks(self, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        import pyarrow.parquet

        start = 0
        for batch in pyarrow.parquet.ParquetFile(self.file).iter_batches(_CHUNK, columns=list(dict.fromkeys(columns))):
            texts = {place: list(map(as_text, batch[name].to_pylist())) for place, name in enumerate(columns)}
            yield pd.DataFrame(texts, range(start, start + len(batch)), dtype=object)
            start += len(batch)


def open_sheet(file: Path, is_datum: Callable[[str], bool]) -> Sheet:
    """The header is above the first row with a cell that `is_datum`."""
    if file.suffix.lower() in _WORKBOOKS:
        raise UserError(f"{file} is a workbook; save its sheet as CSV")
    with _reading(file):
        if file.suffix.lower() == ".parquet":
            return _parquet_sheet(file)
        content = text_of(file).encode(errors="replace")
        head = b"".join(islice(iter(partial(io.BytesIO(content).readline, 1 << 16), b""), SAMPLE)).decode(
            errors="ignore"
        )
        if "\0" in head:
            raise UserError(f"{file} is not text; save it as CSV")
        sheets = [_sheet(file, head, separator, is_datum) for separator in _SEPARATORS]
    sheet = max(sheets, key=lambda one: sum(map(bool, one.columns)))
    if not sheet.columns or any(map(is_datum, sheet.columns)):
        raise UserError(f"{file} has no header; begin it with a row of names, such as path,label")
    return replace(sheet, content=content)


def _sheet(file: Path, head: str, separator: str, is_datum: Callable[[str], bool]) -> Sheet:
    parsed = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    rows = [[cell.strip() for cell in row] for row in parsed]
    filled = [place for place, row in enumerate(rows) if any(row)]
    if not filled:
        return Sheet(file, [], [])
    first = next((place for place in filled if any(map(is_datum, rows[place]))), None)
    above = filled if first is None else [place for place in filled if place < first] or [first]
    # A title, or a row that does not look like data, may come between. A header fills the most cells.
    widths = {place: sum(map(bool, rows[place])) for place in above}
    # Where nothing marks the data, it fills one more than a header over pandas' index does.
    has_index = first is None and not rows[above[0]][0] and widths[above[0]] == max(widths.values()) - 1 > 1
    header = above[0] if has_index else max(above, key=lambda place: (widths[place], -place))
    return Sheet(file, rows[header], rows[header + 1 :], separator, header + 1, max(map(len, rows)))


def _parquet_sheet(file: Path) -> Sheet:
    import pyarrow.parquet

    opened = pyarrow.parquet.ParquetFile(file)
    items = {field.name: getattr(field.type, "value_type", field.type) for field in opened.schema_arrow}
    columns = [name for name, kind in items.items() if not pyarrow.types.is_nested(kind)]
    if holds_pictures(file):
        raise UserError(f"{file} holds the images themselves; read it with `kind: hub`")
    first = next(opened.iter_batches(SAMPLE, columns=columns), None)
    return Sheet(file, columns, [list(map(as_text, row.values())) for row in (first.to_pylist() if first else ())])


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, csv.Error) as error:
        problem = first_line(error).removeprefix("Error tokenizing data. C error: ")
        raise UserError(f"cannot read {file}: {problem}") from error

"""Between the rows of `results.json` and pandas, in which they are grouped."""

import pandas as pd

from anchorprobe.study.cells import Row

with_any_names = pd.option_context("mode.string_storage", "python")
"""Decorates an entry into pandas. Arrow's strings refuse the names of folders that are not UTF-8."""


def frame_of(rows: list[Row]) -> pd.DataFrame:
    """Every value stays as it is, so that a column of integers with a None does not turn into floats."""
    return pd.DataFrame(rows, dtype=object)


def rows_of(frame: pd.DataFrame) -> list[Row]:
    """With plain Python values, and None for what is missing."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")

"""Finds a second header among the rows of delimited files that were joined into one."""

import re
from collections.abc import Sequence

import polars as pl

from usage_platform.sources.columns import key
from usage_platform.sources.limits import Refusal
from usage_platform.sources.reading import MALFORMED, ROW, UNNAMED
from usage_platform.sources.values.series import nulls, plain


def check_for_another(undated: pl.DataFrame, header: Sequence[str]) -> None:
    """The same header again is just a bad row. Below another, cells would land in the wrong columns."""
    keys = ["" if name.startswith(UNNAMED) else key(name) for name in header]
    if MALFORMED in undated:
        for number, line in undated.select(ROW, MALFORMED).iter_rows():
            # A file without a last line break runs into the next one's header.
            if len(cells := re.split(r"[,;\t|]", line)) == 2 * len(keys) - 1:
                _compare(number, cells[len(keys) :], keys[1:], keys)
        return
    present = [undated.get_column(name, default=None) for name in header]
    columns = [nulls(undated.height) if column is None else plain(column) for column in present]
    names = {cell for column in columns for cell in column.drop_nulls().unique() if key(cell) in keys}
    if names:
        for number, *cells in zip(undated[ROW], *columns, strict=True):
            if not names.isdisjoint(cells):
                _compare(number, cells, keys, keys)


def _compare(number: int, cells: Sequence[str | None], expected: list[str], keys: list[str]) -> None:
    found = [key((cell or "").strip(' "')) for cell in cells]
    if found != expected and len(set(found) & set(keys) - {""}) >= min(2, len(expected)):
        raise Refusal(
            f"line {number:,} is another header, whose columns differ from the first one's in name or "
            "order, as when files are joined with cat. Deliver each as a file of its own."
        )

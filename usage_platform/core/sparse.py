"""Text columns that few rows fill, as cells: each value with its row and its column's name.

An empty cell of a column takes as much memory as a short text, so many such columns dwarf their values.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

CELLS = pl.Schema({"row": pl.UInt32(), "key": pl.String(), "value": pl.String()})
_NULL = pl.Series([None])


@dataclass(frozen=True)
class Sparse:
    """A column as its filled rows, which ascend, and their values."""

    rows: pl.Series
    values: pl.Series
    height: int

    def count(self) -> int:
        return self.rows.len()

    def filter(self, is_kept: pl.Series) -> "Sparse":
        """`is_kept` has an entry for each value."""
        return Sparse(self.rows.filter(is_kept), self.values.filter(is_kept), self.height)


Values = pl.Series | Sparse


def as_sparse(values: Values) -> Sparse:
    if isinstance(values, Sparse):
        return values
    # `arg_true` and `gather` each start a query, which takes ten times as long as the work.
    rows = _every_row(values.len()).filter(values.is_not_null())
    return Sparse(rows, values[rows], values.len())


@lru_cache(maxsize=2)
def _every_row(height: int) -> pl.Series:
    return pl.int_range(height, dtype=pl.UInt32, eager=True)


def as_column(values: Values) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    return (
        _NULL.new_from_index(0, values.height).cast(values.values.dtype).scatter(values.rows, values.values)
    )


def only(values: Values, where: pl.Series) -> Values:
    """Empty wherever the condition is false or null."""
    if isinstance(values, pl.Series):
        return values.zip_with(where, values.clear(1))
    return values.filter(where.gather(values.rows))


def either(first: Values, second: Values) -> Values:
    """Each row's value in the first, or else in the second."""
    if isinstance(first, pl.Series) or isinstance(second, pl.Series):
        column = as_column(first)
        return column.zip_with(column.is_not_null(), as_column(second))
    both = pl.concat(pl.DataFrame({"row": each.rows, "value": each.values}) for each in (first, second))
    cells = both.unique("row", keep="first").sort("row")
    return Sparse(cells["row"], cells["value"], first.height)


def cells_of(columns: Mapping[str, Values], key_type: pl.DataType = CELLS["key"]) -> pl.DataFrame:
    if not columns:
        return pl.DataFrame(schema=CELLS).cast({"key": key_type})
    filled = list(map(as_sparse, columns.values()))
    names = pl.DataFrame({"key": pl.Series(columns.keys(), dtype=key_type), "n": [e.count() for e in filled]})
    return pl.DataFrame(
        {
            "row": pl.concat([each.rows for each in filled], rechunk=True),
            "key": names.select(pl.col("key").repeat_by("n").explode().drop_nulls()).to_series(),
            "value": pl.concat([each.values for each in filled], rechunk=True),
        }
    )


def by_key(cells: pl.DataFrame, height: int) -> dict[str, Sparse]:
    """Each key's cells, in their order."""
    groups = cells.group_by("key").agg("row", "value")
    found = zip(groups["key"], groups["row"], groups["value"], strict=True)
    return {key: Sparse(rows, values, height) for key, rows, values in found}


def as_lists(cells: pl.DataFrame, height: int) -> pl.Series:
    """Each row's cells as a list of {key, value}, in their order."""
    import pyarrow as pa

    cells = cells if cells["row"].is_sorted() else cells.sort("row", maintain_order=True)
    starts = cells["row"].search_sorted(pl.int_range(height + 1, dtype=pl.UInt32, eager=True), "left")
    pairs = cells.drop("row").to_struct().to_arrow(compat_level=pl.CompatLevel.newest())
    return pl.Series(pa.LargeListArray.from_arrays(starts.cast(pl.Int64).to_arrow(), pairs))


def from_lists(lists: pl.Series) -> pl.DataFrame:
    """The members of each row's list of structs, one below the other, with their `row`."""
    rows = lists.to_frame("members").with_row_index("row").filter(lists.list.len() > 0)
    return rows.explode("members").unnest("members")

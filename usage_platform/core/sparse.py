"""Text columns that few rows fill, as cells: each value with its row and its column's name.

An empty cell of a column takes as much memory as a short text, so many such columns dwarf their values.
"""

from collections.abc import Mapping

import polars as pl

CELLS = pl.Schema({"row": pl.UInt32(), "key": pl.String(), "value": pl.String()})


def cells_of(columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    found = [pl.DataFrame(schema=CELLS)]
    for name, values in columns.items():
        rows = values.is_not_null().arg_true()
        names = pl.Series([name]).new_from_index(0, rows.len())
        found.append(pl.DataFrame({"row": rows, "key": names, "value": values.gather(rows)}))
    return pl.concat(found)


def as_column(cells: pl.DataFrame, height: int) -> pl.Series:
    """The values of cells of one key, which are in order and in different rows."""
    return pl.Series(dtype=pl.String).clear(height).scatter(cells["row"], cells["value"])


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

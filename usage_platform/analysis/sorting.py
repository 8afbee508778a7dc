"""Sorts large frames whose order is nearly all decided by a few numbers."""

from collections.abc import Sequence

import polars as pl


def sort_breaking_ties(rows: pl.DataFrame, keys: Sequence[str], tie_keys: Sequence[str]) -> pl.DataFrame:
    """As a sort by all the keys, but several times as fast: only ties are compared by `tie_keys`."""
    rows = rows.rechunk()
    in_order = rows.select(keys).with_row_index("row").sort(keys)
    repeats = pl.all_horizontal(pl.col(key).eq_missing(pl.col(key).shift()) for key in keys)
    places = in_order.select((repeats | repeats.shift(-1)).arg_true()).to_series()
    tied = in_order["row"].gather(places)
    order = rows[tied].select(pl.arg_sort_by(*keys, *tie_keys, nulls_last=True)).to_series()
    return rows[in_order["row"].scatter(places, tied.gather(order))]

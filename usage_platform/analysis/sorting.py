"""Sorts large frames whose order is nearly all decided by one number."""

from collections.abc import Sequence

import polars as pl


def order_breaking_ties(rows: pl.DataFrame, key: pl.Series, tie_keys: Sequence[str | pl.Expr]) -> pl.Series:
    """The rows' numbers as a sort by all the keys gives them. Only ties are compared by `tie_keys`."""
    key = key.rechunk()
    order = key.arg_sort()
    ascending = key.gather(order)
    repeats = ascending.eq_missing(ascending.shift())
    places = (repeats | repeats.shift(-1)).arg_true()
    if places.is_empty():
        return order
    tied = order.gather(places)
    among = rows[tied].select(pl.arg_sort_by(ascending.gather(places), *tie_keys, nulls_last=True))
    return order.scatter(places, tied.gather(among.to_series()))

"""Work on values that repeat, done once for each. Equal results then share their text in memory."""

from collections.abc import Callable, Sequence
from typing import cast

import polars as pl


def distinct_values(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct texts, and each row's place among them, which is null for null."""
    coded = values.cast(pl.Categorical(pl.Categories.random()))
    places = coded.to_physical()
    every_place = pl.int_range(
        cast(int, places.max()) + 1 if places.count() else 0, dtype=pl.UInt32, eager=True
    )
    return every_place.cat.to(coded.dtype).cast(pl.String), places


def per_value(compute: Callable[[pl.Series], pl.Series], values: pl.Series) -> pl.Series:
    """`compute(values)`, for a function of each text alone that gives null for null."""
    distinct, places = distinct_values(values)
    return compute(distinct).gather(places)


def sharing_text(rows: pl.DataFrame) -> pl.DataFrame:
    """The same rows with each distinct text once in memory, and none of the lines that it was cut from."""
    texts = (column for column in rows if column.dtype == pl.String and column.count())
    return rows.with_columns(per_value(lambda same: same, each).alias(each.name) for each in texts)


def distinct_rows(columns: Sequence[pl.Series], height: int) -> tuple[pl.Series, pl.Series]:
    """The first row of each distinct combination of values, and each row's place among those."""
    rows = pl.int_range(height, dtype=pl.UInt32, eager=True)
    keys = {str(number): column for number, column in enumerate(columns) if column.count()}
    first = pl.first("row").over(list(keys) or pl.lit(0))
    firsts = pl.DataFrame({"row": rows, **keys}).with_columns(first)["row"]
    is_first = firsts == rows
    return is_first.arg_true(), (is_first.cum_sum() - 1).gather(firsts)

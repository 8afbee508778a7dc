"""Looks up rows in a table's earlier days."""

from collections.abc import Sequence

import polars as pl

from usage_platform.tables.ordering import detached


def latest_among(history: pl.LazyFrame, key: Sequence[str], *wanted: pl.Series) -> pl.DataFrame:
    """The latest row for each `key`, of those with a value in any of `wanted`, which are named as columns."""
    marks = [f"_is_wanted_{number}" for number in range(len(wanted))]
    if all(values.is_empty() for values in wanted):
        return history.clear().collect()
    # Joins, because a scan would build the set of an `is_in` again for each row group.
    if len(wanted) == 1:
        found = history.join(wanted[0].to_frame().lazy(), on=wanted[0].name, how="semi")
    else:
        for mark, values in zip(marks, wanted, strict=True):
            marked = values.unique().to_frame().with_columns(pl.lit(True).alias(mark))
            history = history.join(marked.lazy(), on=values.name, how="left", build_side="force_right")
        found = history.filter(pl.any_horizontal(marks)).drop(marks)
    return detached(found).collect().sort("submission_date").unique(key, keep="last")

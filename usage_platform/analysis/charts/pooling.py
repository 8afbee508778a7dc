"""Pools the groups that are too small for a retention rate of their own."""

from collections.abc import Sequence

import polars as pl

from usage_platform.analysis.charts.labels import counted, label
from usage_platform.analysis.cohort_retention import rates

OTHER = "is_other"
LEAST_USERS, LEAST_SHARE = 30, 0.01


def pool_small_groups(retention: pl.DataFrame, groups: Sequence[str]) -> pl.DataFrame:
    """Retention by `group` and `period`, from the largest group. The small ones come last, as one.

    A group's size is that of its first period. `OTHER` marks the pooled rows.
    """
    size = pl.max("total").over(groups)
    everyone = pl.col("total").filter(pl.col("period") == pl.min("period")).sum()
    rows = retention.select(
        "period",
        "total",
        "retained",
        ((size < LEAST_USERS) | (size < everyone * LEAST_SHARE)).alias(OTHER),
        group=pl.Series([label(*values) for values in retention.select(groups).rows()]),
    )
    other = f"Other: {counted(rows.filter(OTHER)['group'].n_unique(), 'smaller value')}"
    rows = rows.with_columns(group=pl.when(OTHER).then(pl.lit(other)).otherwise("group"))
    sums = rows.group_by(OTHER, "group", "period").agg(pl.sum("total", "retained"))
    ordered = sums.sort(OTHER, -pl.max("total").over("group"), "group", "period")
    return ordered.select(OTHER, "group", "period", *rates())

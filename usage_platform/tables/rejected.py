"""`rejected`: the delivered rows that belong to no day."""

import polars as pl

from usage_platform.config import Config
from usage_platform.tables.table import Day, Table, optional, required


def table(config: Config) -> Table:
    return Table(
        "rejected",
        "One row per delivered row that has no day. It stays in the archive and is judged anew at each run.",
        columns={
            "file": required(pl.String, "The delivery."),
            "row_number": required(pl.Int64, "The row's place in it, from 1."),
            "reason": required(pl.String, "Why it has no day."),
            "text": optional(pl.String, "The row."),
        },
        rules={"row_number counts from 1": pl.col("row_number") >= 1},
        group="deliveries",
        day_column=None,
        compute=_never,
    )


def _never(day: Day) -> pl.DataFrame:
    raise TypeError("`rejected` has no days: intake writes it.")

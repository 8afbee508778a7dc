"""`profile_moves`: the few rows of `profiles` that tell which clients are one person."""

import polars as pl

from usage_platform.config import Config
from usage_platform.tables.ordering import detached
from usage_platform.tables.profiles import CHANGES
from usage_platform.tables.table import Day, Table, required


def table(config: Config) -> Table:
    return Table(
        "profile_moves",
        "One row per client that joins another's profile that day, or leaves one.",
        columns={
            "submission_date": required(pl.Date, "The day of the move."),
            "client_id": required(pl.String, "The cookie or device."),
            "profile_id": required(pl.String, "Its profile from that day on."),
        },
        key=("client_id",),
        compute=_compute,
        reads=[CHANGES],
        per_group=True,
        is_internal=True,
        is_read_often=True,
        shown_as="profiles",
    )


def _compute(day: Day) -> pl.DataFrame:
    has_moved = pl.col("profile_id") != pl.coalesce("former_profile_id", "client_id")
    return detached(day.get(CHANGES).filter(has_moved).select("submission_date", "client_id", "profile_id"))

"""`profile_moves`: the few rows of `profiles` that tell which clients are one person."""

import polars as pl

from usage_platform.config import Config
from usage_platform.tables.id_links import STITCHED
from usage_platform.tables.ordering import detached
from usage_platform.tables.profiles import CHANGES
from usage_platform.tables.table import Day, Table, optional, required


def table(config: Config) -> Table:
    return Table(
        "profile_moves",
        "One row per client that joins another's profile that day, leaves one, or is first active in one.",
        columns={
            "submission_date": required(pl.Date, "The day of the move."),
            "client_id": required(pl.String, "The cookie or device."),
            "profile_id": required(pl.String, "Its profile from that day on."),
            "first_seen_date": optional(pl.Date, "The client's first day. Null until it has an active hit."),
            "profile_first_seen_date": optional(pl.Date, "The person's, as far as it is known that day."),
        },
        rules={"the person is no younger": pl.col("profile_first_seen_date") <= pl.col("first_seen_date")},
        key=("client_id",),
        compute=_compute,
        reads=[CHANGES, STITCHED],
        per_group=True,
        is_internal=True,
        is_read_often=True,
        shown_as="profiles",
    )


def _compute(day: Day) -> pl.DataFrame:
    has_moved = pl.col("profile_id") != pl.coalesce("former_profile_id", "client_id")
    has_woken = pl.col("was_passive_only") & ~pl.col("is_passive_only")
    moves = day.get(CHANGES).filter(has_moved | (has_woken & (pl.col("profile_id") != pl.col("client_id"))))
    ages = day.get(STITCHED)[1].drop("profile_id")
    # A profile is named after its oldest client.
    oldest = ages.select(profile_id="client_id", profile_first_seen_date="first_seen_date")
    dated = moves.select("submission_date", "client_id", "profile_id").join(ages, on="client_id", how="left")
    return detached(dated.join(oldest, on="profile_id", how="left"))

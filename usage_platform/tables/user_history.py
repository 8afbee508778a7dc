"""`user_history`: what a later day must know of a client that comes back."""

import polars as pl

from usage_platform.config import Config
from usage_platform.core.days import DAY
from usage_platform.core.hit import TIMESTAMP
from usage_platform.tables.client_past import PAST, PAST_COLUMNS
from usage_platform.tables.ordering import detached
from usage_platform.tables.table import Day, Table, optional, required
from usage_platform.tables.visits import WALK

SEEN_COLUMNS = {
    "first_seen_date": required(pl.Date, "The client's first day."),
    "second_seen_date": optional(pl.Date, "Its second day. Null until then."),
}
SEEN_RULES = {
    "first_seen_date is not ahead": pl.col("first_seen_date") <= pl.col("submission_date"),
    "second_seen_date follows first_seen_date": pl.col("second_seen_date").is_between(
        "first_seen_date", "submission_date", closed="right"
    ),
    "sample_id is 0 to 99": pl.col("sample_id").is_between(0, 99),
}
CLIENT_COLUMNS = {
    "submission_date": required(pl.Date, "The day."),
    "client_id": required(pl.String, "The cookie or device."),
    "sample_id": required(pl.Int32, "The CRC-32 of `client_id`, modulo 100."),
}


def table(config: Config) -> Table:
    days_since_start = (pl.col("submission_date") - pl.col("session_date")).dt.total_days()
    return Table(
        "user_history",
        "One row per client seen that day: where its session numbers stand.",
        columns=CLIENT_COLUMNS
        | {
            "session_number": required(pl.Int32, "The number of its last session."),
            "session_date": required(pl.Date, "The day on which that session started."),
            "last_tstamp": required(TIMESTAMP, "Its last hit."),
        }
        | SEEN_COLUMNS,
        rules=SEEN_RULES
        | {
            "session_number counts from 1": pl.col("session_number") >= 1,
            "the last session started that day or the day before": days_since_start.is_between(0, 1),
        },
        key=("client_id",),
        group="hits",
        compute=_compute,
        reads=[WALK, PAST],
        per_client=True,
        carried=PAST_COLUMNS,
        condense=_condense,
    )


def _compute(day: Day) -> pl.DataFrame:
    """The clients are in the order of their numbers, as in the walk."""
    is_last = pl.col("client").ne_missing(pl.col("client").shift(-1))
    last = day.get(WALK).visits.select("client", "opens", "session_number", "end_tstamp").filter(is_last)
    past = day.get(PAST).select("client_id", "sample_id", "first_seen_date", "second_seen_date")
    return last.with_columns(
        *past[last["client"]],
        submission_date=pl.lit(day.date),
        session_date=pl.when("opens").then(day.date).otherwise(day.date - DAY),
        last_tstamp="end_tstamp",
    )


def _condense(past: pl.DataFrame, today: pl.DataFrame) -> pl.DataFrame:
    """Adds a day to a history of one row per client: later days need only a client's last row."""
    return detached(pl.concat([past.join(today, on="client_id", how="anti"), today], rechunk=True))

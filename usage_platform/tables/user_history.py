"""`user_history`: what a later day must know of a client that comes back."""

import zlib
from datetime import date

import polars as pl

from usage_platform.core.hit import TIMESTAMP
from usage_platform.tables.ordering import detached
from usage_platform.tables.spec import Table, optional, required
from usage_platform.tables.visits import origin_key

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
_PAST = ["client_id", "session_number", "first_seen_date", "second_seen_date"]

USER_HISTORY = Table(
    "user_history",
    "One row per client seen that day: where its session numbers stand.",
    lambda config: (
        CLIENT_COLUMNS
        | {
            "session_number": required(pl.Int32, "The number of its last session."),
            "session_date": required(pl.Date, "The day on which that session started."),
            "last_tstamp": required(TIMESTAMP, "Its last hit."),
        }
        | SEEN_COLUMNS
    ),
    lambda config: (
        SEEN_RULES
        | {
            "session_number counts from 1": pl.col("session_number") >= 1,
            "the last session started that day or the day before": (
                pl.col("submission_date") - pl.col("session_date")
            )
            .dt.total_days()
            .is_between(0, 1),
        }
    ),
    key=("client_id",),
)


def sample_ids(client_ids: pl.Series) -> pl.Series:
    """polars has no CRC-32, so give this distinct ids."""
    checksums = map(zlib.crc32, client_ids.fill_null("").cast(pl.Binary).to_list())
    return (pl.Series("sample_id", list(checksums), pl.UInt32) % 100).cast(pl.Int32)


def condense(past: pl.DataFrame, today: pl.DataFrame) -> pl.DataFrame:
    """Adds a day to a history of one row per client, which serves `look_up` as the whole would."""
    absent = past.select(_PAST).join(today, on="client_id", how="anti")
    return detached(pl.concat([absent, today.select(_PAST)], rechunk=True))


def look_up(day: date, client_ids: pl.Series, history: pl.LazyFrame, were_open: pl.DataFrame) -> pl.DataFrame:
    """Each client's past, in the order of `client_ids`. `history` holds all earlier days, in order."""
    clients = client_ids.to_frame().with_row_index("client")
    latest = (
        history.select(_PAST)
        .join(clients.lazy(), on="client_id", build_side="force_right")
        .group_by("client")
        # None of the three ever goes down.
        .agg(pl.col("session_number", "first_seen_date", "second_seen_date").max())
        .collect()
    )
    open_sessions = were_open.select(
        "client_id",
        open_start_tstamp="start_tstamp",
        open_end_tstamp="end_tstamp",
        open_origin=pl.when(pl.col("entry_url").is_not_null()).then(origin_key()),
    )
    is_back = pl.col("first_seen_date").is_not_null()
    return (
        clients.join(latest, on="client", how="left", maintain_order="left")
        .join(open_sessions, on="client_id", how="left", maintain_order="left")
        .with_columns(
            sample_ids(client_ids),
            first_seen_date=pl.col("first_seen_date").fill_null(day),
            second_seen_date=pl.when(is_back).then(pl.col("second_seen_date").fill_null(day)),
        )
    )

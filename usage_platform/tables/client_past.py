"""What the earlier days know of each of a day's clients."""

import zlib
from datetime import date

import polars as pl

from usage_platform.tables.attribution import DIRECT
from usage_platform.tables.ordering import TIMELINE, number_values
from usage_platform.tables.table import ALL_DAYS, Day, Step

# The columns of `user_history` that `look_up` takes.
PAST_COLUMNS = ["client_id", "session_number", "first_seen_date", "second_seen_date"]


def _past(day: Day) -> pl.DataFrame:
    were_open = day.earlier("open_sessions").collect()
    return look_up(day.date, day.get(TIMELINE).client_ids, day.earlier("user_history"), were_open)


# One row per client, at its number in the timeline.
PAST = Step(
    "past",
    compute=_past,
    reads=[TIMELINE],
    looks_back={"user_history": ALL_DAYS, "open_sessions": 1},
    per_client=True,
    is_large=True,
)


def sample_ids(client_ids: pl.Series) -> pl.Series:
    """Each client's `sample_id`. polars has no CRC-32, so this is slow: give it distinct ids."""
    checksums = map(zlib.crc32, client_ids.fill_null("").cast(pl.Binary).to_list())
    return (pl.Series("sample_id", list(checksums), pl.UInt32) % 100).cast(pl.Int32)


def samples_of_rows(client_ids: pl.Series) -> pl.Series:
    """The same for ids that repeat."""
    distinct, numbers = number_values(client_ids)
    return sample_ids(distinct).gather(numbers)


def look_up(day: date, client_ids: pl.Series, history: pl.LazyFrame, were_open: pl.DataFrame) -> pl.DataFrame:
    """Each client's past, in the order of `client_ids`. `history` holds all earlier days, in order."""
    clients = client_ids.to_frame().with_row_index("client")
    latest = (
        history.select(PAST_COLUMNS)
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
        open_origin=pl.when(pl.any_horizontal(pl.col("entry_url", "_campaign_fields").is_not_null())).then(
            origin_key()
        ),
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


def origin_key() -> pl.Expr:
    """Source, medium and campaign as one value, which is empty for direct traffic."""
    parts = pl.concat_str(pl.col("source", "medium", "campaign").fill_null(""), separator="\n")
    return pl.when(pl.col("source") == DIRECT).then(pl.lit("")).otherwise(parts)

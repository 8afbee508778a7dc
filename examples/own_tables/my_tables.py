"""Three tables of a project's own: one per client, one that looks back, and one across clients."""

import polars as pl

from usage_platform.tables import Day, Table, optional, required


def count_events(day: Day) -> pl.LazyFrame:
    items = pl.col("properties.items").cast(pl.Int64, strict=False)
    return day.scan("hits").group_by("client_id", "event").agg(hits=pl.len(), most_items=items.max())


CLIENT_EVENTS = Table(
    "client_events",
    "One row per client, event and day.",
    columns={
        "client_id": required(pl.String, "The cookie or device."),
        "event": required(pl.String, "What happened."),
        "hits": required(pl.Int64, "How often."),
        "most_items": optional(pl.Int64, "The highest `items` of those hits."),
    },
    key=("client_id", "event"),
    rules={"has a hit": pl.col("hits") >= 1},
    reads=["hits"],
    fields=["properties.items"],
    per_client=True,
    compute=count_events,
)


def extend_streaks(day: Day) -> pl.LazyFrame:
    yesterday = day.earlier("streaks").select("client_id", "days")
    today = day.scan("client_events").select("client_id").unique()
    return today.join(yesterday, on="client_id", how="left").with_columns(pl.col("days").fill_null(0) + 1)


STREAKS = Table(
    "streaks",
    "One row per client and day with a hit.",
    columns={
        "client_id": required(pl.String, "The cookie or device."),
        "days": required(pl.Int32, "On how many days in a row it has had a hit, this one included."),
    },
    key=("client_id",),
    reads=["client_events"],
    looks_back={"streaks": 1},
    per_client=True,
    compute=extend_streaks,
)


def sum_sessions(day: Day) -> pl.LazyFrame:
    return day.scan("sessions").group_by("channel_group").agg(pl.sum("hits"), sessions=pl.len())


CHANNELS_DAILY = Table(
    "channels_daily",
    "One row per channel and day on which sessions from it started.",
    columns={
        "channel_group": required(pl.String, "The channel."),
        "sessions": required(pl.Int64, "Its sessions."),
        "hits": required(pl.Int64, "Their hits, also those after midnight."),
    },
    key=("channel_group",),
    reads=["sessions"],
    compute=sum_sessions,
)

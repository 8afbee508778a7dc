"""`event_times`: when each client had each event. Analyses read it in a fraction of the hits' time."""

import polars as pl

from usage_platform.config import Config
from usage_platform.core.hit import TIMESTAMP
from usage_platform.tables.hit_filter import VERDICTS
from usage_platform.tables.order_reports import PRICED
from usage_platform.tables.ordering import TIMELINE
from usage_platform.tables.table import Day, Table, optional, required


def table(config: Config) -> Table:
    return Table(
        "event_times",
        "One row per client, event, amount and day, with the times of the counted hits that repeat no order.",
        columns={
            "submission_date": required(pl.Date, "The day."),
            "client_id": required(pl.String, "The cookie or device."),
            "event": required(pl.String, "The event.", is_category=True),
            "revenue": optional(pl.Float64, "The revenue of each of the hits."),
            "tstamps": required(pl.List(TIMESTAMP), "Their times, in order."),
        },
        rules={"has a hit": pl.col("tstamps").list.len() >= 1},
        key=("client_id", "event", "revenue"),
        compute=_compute,
        reads=[PRICED, TIMELINE, VERDICTS],
        per_client=True,
        expires=True,
        is_internal=True,
        is_read_often=True,
        led_by="revenue",
        shown_as="hits",
    )


def _compute(day: Day) -> pl.DataFrame:
    hits, timeline = day.get(PRICED), day.get(TIMELINE)
    event = pl.col("event").cast(pl.Categorical)
    narrow = hits.select(event, "revenue", "is_repeat", tstamps="tstamp", client=timeline.clients)
    counted = narrow[day.get(VERDICTS).counted].lazy().filter(~pl.col("is_repeat"))
    paid = counted.drop_nulls("revenue").group_by("client", "event", "revenue", maintain_order=True)
    # One integer is grouped in half the time.
    both = (pl.col("client").cast(pl.Int64) * (1 << 32) + pl.col("event").to_physical()).alias("both")
    others = counted.filter(pl.col("revenue").is_null()).group_by(both, maintain_order=True)
    parts = [paid.agg("tstamps"), others.agg(pl.first("client", "event"), "tstamps")]
    runs = pl.concat(parts, how="diagonal").collect(engine="in-memory")
    # A reader of the paid runs, which come first, skips the rest. One that looks clients up by their hashes
    # passes through its memory in order.
    is_unpaid = runs["revenue"].is_null().cast(pl.UInt64)
    runs = runs[(is_unpaid * (1 << 63) + (timeline.client_ids.hash() // 2).gather(runs["client"])).arg_sort()]
    return runs.with_columns(timeline.client_ids.gather(runs["client"]), submission_date=pl.lit(day.date))

"""Mixpanel's raw event export under its simplified ID merge. Its library sends nothing for known crawlers."""

from pathlib import Path

import polars as pl

from usage_platform.sample.exports.writing import (
    CLICK_IDS,
    EVENT,
    IN_APP,
    ON_SERVER,
    ON_WEB,
    REFERRING_HOST,
    TAGS,
    TITLES,
    Value,
    as_json,
    by_sender,
    experiment_name,
    only,
    write_lines,
)
from usage_platform.sample.world import HOST

_NAMES = TITLES | {
    "pageview": "$mp_web_page_view",
    "screen": "Screen Viewed",
    "experiment_viewed": "$experiment_started",
}


def write(events: pl.DataFrame, folder: Path) -> None:
    events = events.filter(~pl.col("sender").is_in(["crawler", "staff"])).with_columns(
        initial_referrer=pl.col("referrer").first().over("device_id").fill_null("$direct")
    )
    row: dict[str, Value] = {
        "event": EVENT.replace(_NAMES),
        "properties": {
            "time": pl.col("time").dt.epoch("s"),
            "distinct_id": pl.coalesce("user_id", "$device:" + pl.col("device_id")),
            "$insert_id": pl.col("id"),
            "$device_id": only(~ON_SERVER, pl.col("device_id")),
            "$user_id": pl.col("user_id"),
            "mp_lib": by_sender(
                "web", pl.col("os").replace({"iOS": "swift", "Android": "android"}), "python"
            ),
            "mp_processing_time_ms": pl.col("received").dt.epoch("ms"),
            "$mp_api_endpoint": by_sender("api-js.mixpanel.com", "api.mixpanel.com", "api.mixpanel.com"),
            "$current_url": pl.col("url"),
            "current_domain": only(EVENT == "pageview", HOST),
            "current_url_path": only(EVENT == "pageview", pl.col("path")),
            "$referrer": pl.col("referrer"),
            "$referring_domain": REFERRING_HOST,
            "$initial_referrer": only(ON_WEB, pl.col("initial_referrer")),
            "$browser": pl.col("browser"),
            "$os": pl.col("os"),
            "$app_version_string": only(IN_APP, pl.col("version")),
            "mp_country_code": pl.col("country"),
            **TAGS,
            **CLICK_IDS,
            "screen": only(EVENT == "screen", pl.col("path").str.slice(1)),
            "Experiment name": experiment_name(),
            "Variant name": pl.col("variant"),
            "company_id": pl.col("account_id"),
            "plan": pl.col("plan"),
            "order_id": pl.col("order_id"),
            "revenue": pl.col("amount"),
            "currency": pl.col("currency"),
        },
    }
    write_lines(events, as_json(row), "time", folder, "mixpanel-{}.jsonl")

"""PostHog's batch export of events, as JSON lines by day of arrival."""

from pathlib import Path

import polars as pl

from usage_platform.sample.exports.writing import (
    CLICK_IDS,
    EVENT,
    IN_APP,
    ON_WEB,
    REFERRING_HOST,
    TAGS,
    TITLES,
    Value,
    as_json,
    by_sender,
    experiment_name,
    only,
    session_start,
    write_lines,
)
from usage_platform.sample.world import EXPERIMENT, HOST

_NAMES = TITLES | {
    "pageview": "$pageview",
    "screen": "$screen",
    "login": "$identify",
    "experiment_viewed": "$feature_flag_called",
}


def write(events: pl.DataFrame, folder: Path) -> None:
    """Only browsers send a `$device_id`. They repeat a visit's referrer and tags on each event."""
    events = (
        events.filter(pl.col("sender") != "staff")
        .with_columns(
            pl.when(ON_WEB).then(pl.col(name).first().over("device_id", "visit")).otherwise(name).alias(name)
            for name in ("referrer", *TAGS)
        )
        .with_columns(session=session_start().dt.epoch("ms"))
    )
    is_login, distinct_id = EVENT == "login", pl.coalesce("user_id", "device_id")
    row: dict[str, Value] = {
        "uuid": pl.col("id"),
        "event": EVENT.replace(_NAMES),
        "distinct_id": distinct_id,
        "timestamp": pl.col("time").dt.strftime("%FT%T%.6f+00:00"),
        "created_at": pl.col("received").dt.strftime("%FT%T%.6f+00:00"),
        "elements_chain": "",
        "properties": {
            "$lib": by_sender("web", "posthog-" + pl.col("os").str.to_lowercase(), "posthog-python"),
            "$device_id": only(ON_WEB, pl.col("device_id")),
            "$user_id": only(ON_WEB, pl.col("user_id")),
            "$is_identified": by_sender(pl.col("user_id").is_not_null(), pl.col("user_id").is_not_null()),
            "$anon_distinct_id": only(is_login, pl.col("device_id")),
            "$session_id": pl.format("{}{}", pl.col("device_id").str.head(23), "session"),
            "$time": only(ON_WEB, pl.col("device_time").dt.epoch("ms") / 1000),
            "$current_url": pl.col("url"),
            "$host": only(ON_WEB, HOST),
            "$pathname": only(ON_WEB, pl.col("path")),
            "$referrer": only(ON_WEB, pl.col("referrer").fill_null("$direct")),
            "$referring_domain": only(ON_WEB, REFERRING_HOST.fill_null("$direct")),
            "$screen_name": only(IN_APP, pl.col("path").str.slice(1)),
            "$raw_user_agent": only(ON_WEB, pl.col("agent")),
            "$browser": pl.col("browser"),
            "$os": only(ON_WEB, pl.col("os")),
            "$os_name": only(IN_APP, pl.col("os")),
            "$device_type": pl.col("form").str.to_titlecase(),
            "$app_version": only(IN_APP, pl.col("version")),
            "$ip": pl.col("ip"),
            "$geoip_country_code": pl.col("country"),
            "$geoip_country_name": pl.col("country_name"),
            "$groups": only(pl.col("account_id").is_not_null(), {"company": pl.col("account_id")}),
            "$set": only(pl.col("plan").is_not_null(), {"email": pl.col("email"), "plan": pl.col("plan")}),
            "$feature_flag": experiment_name(),
            "$feature_flag_response": pl.col("variant"),
            f"$feature/{EXPERIMENT}": pl.col("variant"),
            **TAGS,
            **CLICK_IDS,
            "order_id": pl.col("order_id"),
            "revenue": pl.col("amount"),
            "currency": pl.col("currency"),
        },
    }
    write_lines(events, as_json(row), "received", folder, "posthog-{}.jsonl")

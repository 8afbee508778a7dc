"""Amplitude's Export API: a zip of gzipped JSON lines, by hour of upload, with bot blocking switched on."""

import gzip
from pathlib import Path
from zipfile import ZipFile, ZipInfo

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
    by_day,
    by_sender,
    experiment_name,
    number_from,
    only,
    session_start,
)
from usage_platform.sample.world import HOST

_PROJECT = 512345
_NAMES = TITLES | {
    "pageview": "[Amplitude] Page Viewed",
    "screen": "[Amplitude] Screen Viewed",
    "app_opened": "[Amplitude] Application Opened",
    "experiment_viewed": "$exposure",
}


def _row() -> dict[str, Value]:
    def stamp(name: str) -> pl.Expr:
        return pl.col(name).dt.strftime("%F %T%.6f")

    is_page = EVENT == "pageview"
    return {
        "$insert_id": pl.col("id"),
        "uuid": pl.col("id").str.reverse(),
        "app": _PROJECT,
        "amplitude_id": pl.coalesce(number_from("user_id", 10), number_from("device_id", 10)),
        "user_id": pl.col("user_id"),
        # An event without a device gets an id made from its user's.
        "device_id": pl.when(ON_SERVER)
        .then("00000000-0000-5000-a000-" + pl.col("user_id").str.slice(2))
        .otherwise("device_id"),
        "session_id": pl.col("session").fill_null(-1),
        "event_id": pl.col("number"),
        "event_type": EVENT.replace(_NAMES),
        "event_time": stamp("time"),
        "client_event_time": stamp("device_time"),
        "server_received_time": stamp("received"),
        "server_upload_time": stamp("received"),
        "processed_time": stamp("received"),
        "library": by_sender(
            "amplitude-ts/2.17.4",
            pl.col("os").replace(
                {"iOS": "amplitude-swift/1.13.0", "Android": "amplitude-analytics-android/1.21.0"}
            ),
            "amplitude-python/1.1.5",
        ),
        "platform": by_sender("Web", pl.col("os")),
        # On the web, this field holds the browser.
        "os_name": by_sender(pl.col("browser"), pl.col("os").str.to_lowercase()),
        "device_family": pl.col("os").replace({"iOS": "Apple iPhone"}),
        "version_name": only(IN_APP, pl.col("version")),
        "ip_address": pl.col("ip"),
        "country": pl.col("country_name"),
        "groups": {"company": only(pl.col("account_id").is_not_null(), pl.concat_list("account_id"))},
        "event_properties": {
            "[Amplitude] Page Domain": only(is_page, HOST),
            "[Amplitude] Page Location": only(is_page, pl.col("url")),
            "[Amplitude] Page Path": only(is_page, pl.col("path")),
            "[Amplitude] Page URL": only(is_page, pl.col("url").str.replace(r"\?.*", "")),
            "[Amplitude] Screen Name": only(EVENT == "screen", pl.col("path").str.slice(1)),
            "referrer": only(is_page, pl.col("referrer")),
            "referring_domain": only(is_page, REFERRING_HOST),
            **TAGS,
            **CLICK_IDS,
            "flag_key": experiment_name(),
            "variant": pl.col("variant"),
            "order_id": pl.col("order_id"),
            "$revenue": pl.col("amount"),
            "$currency": pl.col("currency"),
            "$revenueType": only(pl.col("amount").is_not_null(), EVENT),
        },
        "user_properties": {
            "plan": pl.col("held_plan"),
            **{name: only(ON_WEB, pl.col(f"held_{name}")) for name in TAGS},
        },
    }


def write(events: pl.DataFrame, folder: Path) -> None:
    """User properties stay on each event until they change, a visit's tags among them."""
    events = events.filter(~pl.col("sender").is_in(["crawler", "staff"])).with_columns(
        pl.col("plan", *TAGS).forward_fill().over("device_id").name.prefix("held_"),
        session=session_start().dt.epoch("ms"),
        number=(~pl.col("is_copy")).cum_sum().over("device_id"),
    )
    line = as_json(_row()) + "\n"
    for day, rows in by_day(events, "received"):
        hours = (
            rows.select(hour=pl.col("received").dt.hour(), line=line)
            .group_by("hour")
            .agg(pl.col("line").str.join())
        )
        with ZipFile(folder / f"amplitude-{day}.zip", "w") as archive:
            for hour, text in hours.sort("hour").rows():
                name = ZipInfo(f"{_PROJECT}/{_PROJECT}_{day}_{hour}#0.json.gz")
                archive.writestr(name, gzip.compress(text.encode(), 1, mtime=0))

"""Google Analytics 4's daily BigQuery tables, extracted as JSON. Google drops known crawlers itself."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from usage_platform.sample.exports.writing import (
    CLICK_IDS,
    EVENT,
    IN_APP,
    ON_SERVER,
    ON_WEB,
    REFERRING_HOST,
    Value,
    as_json,
    experiment_name,
    number_from,
    only,
    record,
    session_start,
    write_lines,
)
from usage_platform.sample.world import HOST, RATES

_NAMES = {
    "pageview": "page_view",
    "screen": "screen_view",
    "app_opened": "screen_view",
    "signed_up": "sign_up",
    "renewal": "purchase",
    "uninstall": "app_remove",
}


def _pairs(**kinds: Mapping[str, pl.Expr]) -> pl.Expr:
    """A list of `{key, value}` without the keys that have no value. An extract writes integers as text."""
    types = {"string_value": pl.String, "int_value": pl.String, "double_value": pl.Float64}
    pairs = []
    for kind, values in kinds.items():
        for key, given in values.items():
            typed = {name: (given if name == kind else pl.lit(None)).cast(to) for name, to in types.items()}
            pairs.append(only(given.is_not_null(), record({"key": key, "value": typed})))
    return pl.concat_list(pairs).list.drop_nulls()


def _with_sessions(events: pl.DataFrame) -> pl.DataFrame:
    """Adds the event that the tag sends in one batch with a visit's first, and where the visit came from."""
    is_search = REFERRING_HOST.is_in(["www.google.com", "duckduckgo.com"])
    is_untagged = pl.col("is_entry") & pl.col("utm_source").is_null() & CLICK_IDS["gclid"].is_null()
    medium = (
        pl.when(is_search).then(pl.lit("organic")).when(REFERRING_HOST.is_not_null()).then(pl.lit("referral"))
    )
    site = REFERRING_HOST.str.strip_prefix("www.")
    events = events.with_columns(
        source=pl.coalesce(
            "utm_source",
            only(is_untagged, pl.when(is_search).then(site.str.strip_suffix(".com")).otherwise(site)),
        ),
        medium=pl.coalesce("utm_medium", only(is_untagged, medium)),
        campaign=pl.coalesce("utm_campaign", only(is_untagged, "(" + medium + ")")),
        session=session_start().dt.epoch("s"),
        is_active=(~ON_SERVER).any().over("device_id", pl.col("time").dt.date()),
        index=pl.lit(1),
    ).with_columns(pl.col("source", "medium", "campaign").first().over("device_id").name.prefix("first_"))
    starts = events.filter("is_entry").with_columns(
        event=pl.lit("session_start"), active_seconds=None, index=0
    )
    return pl.concat([events, starts], how="vertical_relaxed").sort("id", "index")


def write(events: pl.DataFrame, folder: Path) -> None:
    """The server sends through the Measurement Protocol: without a session, and a refund without a cookie."""
    events = _with_sessions(events.filter(~pl.col("sender").is_in(["crawler", "staff"])))
    amount, is_refund = pl.col("amount").abs(), EVENT == "refund"
    dollars = (amount * pl.col("currency").replace_strict(RATES, default=None)).round(6)
    cookie = pl.format("{}.{}", number_from("device_id"), number_from("device_id", 12) // 65536)
    instance = pl.col("device_id").str.replace_all("-", "")
    platform = pl.when(IN_APP).then(pl.col("os").str.to_uppercase()).otherwise(pl.lit("WEB"))
    row: dict[str, Value] = {
        "event_date": pl.col("time").dt.strftime("%Y%m%d"),
        "event_timestamp": pl.col("time").dt.epoch("us").cast(pl.String),
        "event_name": EVENT.replace(_NAMES),
        "event_params": _pairs(
            string_value={
                "page_location": pl.col("url"),
                "page_referrer": pl.col("referrer"),
                "firebase_screen": only(IN_APP, pl.col("path").str.slice(1)),
                "transaction_id": pl.col("order_id"),
                "experiment_id": experiment_name(),
                "variant_id": pl.col("variant"),
                **{name: pl.col(name) for name in ("source", "medium", "campaign", "currency")},
            },
            int_value={
                "ga_session_id": pl.col("session"),
                "engagement_time_msec": (pl.col("active_seconds") * 1000).round().cast(pl.Int64),
            },
            double_value={"value": amount},
        ),
        "event_value_in_usd": dollars,
        "event_bundle_sequence_id": only(~ON_SERVER, number_from("id", 7).cast(pl.String)),
        "user_id": pl.col("user_id"),
        "user_pseudo_id": only(~is_refund, pl.when(IN_APP).then(instance).otherwise(cookie)),
        "user_properties": _pairs(string_value={name: pl.col(name) for name in ("plan", "account_id")}),
        "user_first_touch_timestamp": pl.col("created").dt.epoch("us").cast(pl.String),
        "device": {
            "category": pl.col("form").fill_null("desktop"),
            "operating_system": pl.col("os").replace({"Mac OS X": "Macintosh"}),
            "web_info": only(ON_WEB, {"browser": pl.col("browser"), "hostname": HOST}),
        },
        "geo": {"country": pl.col("country_name").fill_null("")},
        "app_info": only(IN_APP, {"id": "com.example.notes", "version": pl.col("version")}),
        "traffic_source": {
            "name": pl.col("first_campaign").fill_null("(direct)"),
            "medium": pl.col("first_medium").fill_null("(none)"),
            "source": pl.col("first_source").fill_null("(direct)"),
        },
        "stream_id": platform.replace({"WEB": "4100000001", "IOS": "4100000002", "ANDROID": "4100000003"}),
        "platform": platform,
        "ecommerce": {
            "purchase_revenue_in_usd": only(~is_refund, dollars),
            "purchase_revenue": only(~is_refund, amount),
            "refund_value_in_usd": only(is_refund, dollars),
            "refund_value": only(is_refund, amount),
            "transaction_id": pl.col("order_id").fill_null("(not set)"),
        },
        "collected_traffic_source": {
            "manual_campaign_name": pl.col("campaign"),
            "manual_source": pl.col("source"),
            "manual_medium": pl.col("medium"),
            "gclid": CLICK_IDS["gclid"],
        },
        "is_active_user": pl.col("is_active"),
        "batch_event_index": only(~ON_SERVER, pl.col("index").cast(pl.String)),
        "batch_page_id": only(ON_WEB, pl.col("time").dt.epoch("ms").cast(pl.String)),
        "batch_ordering_id": only(ON_WEB, "1"),
    }
    write_lines(events, as_json(row), "time", folder, "events_{:%Y%m%d}.ndjson")

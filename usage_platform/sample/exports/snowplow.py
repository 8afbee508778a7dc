"""Snowplow's `atomic.events` as CSV, with a column of JSON for each entity. Unused columns are left out."""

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
    by_day,
    by_sender,
    experiment_name,
    only,
    value,
)

_SNOWPLOW = "com_snowplowanalytics_snowplow"


def _entity(condition: pl.Expr, fields: Mapping[str, Value]) -> pl.Expr:
    return only(condition, "[" + as_json(fields) + "]")


def write(events: pl.DataFrame, folder: Path) -> None:
    is_order, is_refund = pl.col("amount") > 0, pl.col("amount") < 0
    name = (
        pl.when(pl.col("amount").is_not_null())
        .then(pl.lit("snowplow_ecommerce_action"))
        .otherwise(
            EVENT.replace_strict(
                {"pageview": "page_view", "screen": "screen_view", "app_opened": "screen_view"},
                default="event",
            )
        )
    )
    is_struct = name == "event"
    order = {"transaction_id": pl.col("order_id"), "currency": pl.col("currency")}
    action = pl.when(is_order).then(pl.lit("transaction")).otherwise(pl.lit("refund"))

    def stamp(moment: pl.Expr) -> pl.Expr:
        return moment.dt.strftime("%F %T%.3f")

    row: dict[str, Value] = {
        "app_id": "notes",
        "platform": by_sender("web", "mob", "srv"),
        "etl_tstamp": stamp(pl.col("received") + pl.duration(seconds=2)),
        "collector_tstamp": stamp(pl.col("received")),
        "dvce_created_tstamp": stamp(pl.col("device_time")),
        "event": name.replace_strict({"page_view": "page_view", "event": "struct"}, default="unstruct"),
        "event_id": pl.col("id"),
        "v_tracker": by_sender(
            "js-4.6.0", pl.col("os").replace({"iOS": "ios-6.2.0", "Android": "andr-6.2.0"}), "py-1.1.0"
        ),
        "user_id": pl.col("user_id"),
        "user_ipaddress": pl.col("ip").fill_null("192.0.2.10"),
        "domain_userid": only(ON_WEB, pl.col("device_id")),
        "network_userid": pl.col("id").str.reverse(),
        "geo_country": pl.when(ON_SERVER).then(pl.lit("IE")).otherwise("country"),
        "page_url": pl.col("url"),
        "page_referrer": pl.col("referrer"),
        "page_urlpath": only(ON_WEB, pl.col("path")),
        "refr_urlhost": REFERRING_HOST,
        "mkt_medium": pl.col("utm_medium"),
        "mkt_source": pl.col("utm_source"),
        "mkt_campaign": pl.col("utm_campaign"),
        "se_category": only(is_struct, "notes"),
        "se_action": only(is_struct, EVENT),
        "se_label": only(is_struct, pl.coalesce("variant", "plan")),
        "se_property": experiment_name(),
        "useragent": pl.col("agent").fill_null("python-requests/2.32.3"),
        "mkt_clickid": CLICK_IDS["gclid"],
        "mkt_network": only(CLICK_IDS["gclid"].is_not_null(), "Google"),
        "dvce_sent_tstamp": stamp(pl.col("device_time") + (pl.col("received") - pl.col("time"))),
        "derived_tstamp": stamp(pl.col("time")),
        "event_name": name,
        f"contexts_{_SNOWPLOW}_client_session_1": _entity(IN_APP, {"userId": pl.col("device_id")}),
        f"contexts_{_SNOWPLOW}_mobile_context_1": _entity(
            IN_APP, {"osType": pl.col("os").str.to_lowercase()}
        ),
        "contexts_com_snowplowanalytics_mobile_application_1": _entity(
            IN_APP, {"version": pl.col("version")}
        ),
        "unstruct_event_com_snowplowanalytics_mobile_screen_view_1": only(
            name == "screen_view", as_json({"name": pl.col("path").str.slice(1), "id": pl.col("id")})
        ),
        f"unstruct_event_{_SNOWPLOW}_ecommerce_snowplow_ecommerce_action_1": only(
            is_order | is_refund, as_json({"type": action})
        ),
        f"contexts_{_SNOWPLOW}_ecommerce_transaction_1": _entity(
            is_order, {**order, "revenue": pl.col("amount"), "payment_method": "card"}
        ),
        f"contexts_{_SNOWPLOW}_ecommerce_refund_1": _entity(
            is_refund, {**order, "refund_amount": -pl.col("amount")}
        ),
        "contexts_com_example_account_1": _entity(
            pl.col("account_id").is_not_null(), {"account_id": pl.col("account_id")}
        ),
    }
    for day, rows in by_day(events.filter(pl.col("sender") != "staff"), "received"):
        rows.select(value(each).alias(column) for column, each in row.items()).write_csv(
            folder / f"events-{day}.csv"
        )

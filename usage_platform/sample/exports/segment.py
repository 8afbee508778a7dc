"""Calls of Segment's specification, as its storage destinations write them: a file per day of arrival."""

from pathlib import Path

import polars as pl

from usage_platform.sample.exports.writing import (
    EVENT,
    IN_APP,
    ON_SERVER,
    ON_WEB,
    TITLES,
    Value,
    as_json,
    by_sender,
    experiment_name,
    only,
    write_lines,
)

_TYPES = {"pageview": "page", "screen": "screen", "login": "identify", "group": "group"}


def write(events: pl.DataFrame, folder: Path) -> None:
    events = events.filter(pl.col("sender") != "staff")
    # A login also says which company the user is with. That call's traits are the company's.
    groups = events.filter(pl.col("account_id").is_not_null(), event="login").with_columns(
        event=pl.lit("group"), id=pl.col("id") + "-g", email=pl.format("billing@{}.example", "account_id")
    )
    kind = EVENT.replace_strict(_TYPES, default="track")
    page = {
        "path": pl.col("path"),
        "referrer": pl.col("referrer").fill_null(""),
        "search": pl.col("url").str.extract(r"(\?.*)").fill_null(""),
        "url": pl.col("url"),
    }
    campaign = {
        "source": pl.col("utm_source"),
        "medium": pl.col("utm_medium"),
        "name": pl.col("utm_campaign"),
    }
    app_library = pl.col("os").replace({"iOS": "analytics-swift", "Android": "analytics-kotlin"})

    def stamp(moment: pl.Expr) -> pl.Expr:
        return moment.dt.strftime("%FT%T%.3fZ")

    call: dict[str, Value] = {
        "type": kind,
        "event": only(kind == "track", EVENT.replace(TITLES)),
        "name": only(kind == "screen", pl.col("path").str.slice(1)),
        "messageId": pl.col("id"),
        "anonymousId": only(~ON_SERVER, pl.col("device_id")),
        "userId": pl.col("user_id"),
        "groupId": only(kind == "group", pl.col("account_id")),
        "channel": by_sender("client", "mobile", "server"),
        "timestamp": stamp(pl.col("time")),
        "originalTimestamp": stamp(pl.col("device_time")),
        "sentAt": stamp(pl.col("device_time") + (pl.col("received") - pl.col("time"))),
        "receivedAt": stamp(pl.col("received")),
        "context": {
            "library": {
                "name": by_sender("analytics.js", app_library, "analytics-python"),
                "version": "2.3.0",
            },
            "ip": pl.col("ip"),
            "userAgent": pl.col("agent"),
            "page": only(ON_WEB, page),
            "campaign": only(pl.col("utm_source").is_not_null(), campaign),
            "app": only(IN_APP, {"name": "Notes", "version": pl.col("version")}),
            "os": only(IN_APP, {"name": pl.col("os")}),
            "device": only(IN_APP, {"type": pl.col("os").str.to_lowercase()}),
        },
        "traits": only(
            kind.is_in(["identify", "group"]),
            {"email": pl.col("email"), "plan": only(kind == "identify", pl.col("plan"))},
        ),
        "properties": only(
            ~kind.is_in(["identify", "group"]),
            {
                **{name: only(kind == "page", part) for name, part in page.items()},
                "order_id": pl.col("order_id"),
                "revenue": only(EVENT != "refund", pl.col("amount")),
                "total": pl.col("amount").abs(),
                "currency": pl.col("currency"),
                "plan": pl.col("plan"),
                "experiment_name": experiment_name(),
                "variation_name": pl.col("variant"),
            },
        ),
    }
    calls = pl.concat([events, groups]).sort("received", maintain_order=True)
    write_lines(calls, as_json(call), "received", folder, "segment-{}.ndjson")

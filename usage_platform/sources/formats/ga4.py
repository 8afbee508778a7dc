"""Google Analytics 4, as its BigQuery export lays it out."""

import polars as pl

from usage_platform.sources.columns import Columns
from usage_platform.sources.formats.format import Format, Rule, column, properties
from usage_platform.sources.values.numbers import LARGEST, read_numbers
from usage_platform.sources.values.series import first_of, only

_ENGAGEMENT = "event_params.engagement_time_msec"
_REFERRER = ("event_params.page_referrer", "event_params.ignore_referrer")
_MONEY = ("ecommerce.purchase_revenue_in_usd", "ecommerce.refund_value_in_usd", "event_value_in_usd")
_EARNING_EVENTS = [
    *("purchase", "in_app_purchase", "app_store_subscription_convert", "app_store_subscription_renew"),
    "ad_impression",
]


def _revenue(columns: Columns, *_: object) -> pl.Series:
    """Total revenue in US dollars: purchases, subscriptions and ads, less refunds. A cart's value is none."""
    purchase, refund, value = (read_numbers(columns.raw(name), ".") for name in _MONEY)
    event = columns.text("event_name")
    return first_of(
        only(first_of(purchase, value), event.is_in(_EARNING_EVENTS)),
        only(-first_of(refund, value).abs(), event.is_in(["refund", "app_store_refund"])),
    )


def _active_seconds(columns: Columns, *_: object) -> pl.Series:
    """A browser whose clock was set back reports a negative time. The event still happened."""
    seconds = read_numbers(columns.raw(_ENGAGEMENT), ".") / 1000
    return only(seconds, (seconds >= 0) & (seconds <= LARGEST))


def _referrer(columns: Columns, *_: object) -> pl.Series:
    referrer, ignored = map(columns.text, _REFERRER)
    return only(referrer, ~ignored.is_in(["true", "1"]).fill_null(False))


def _dimension(*names: str) -> Rule:
    # ua-parser, which names the system for other sources, calls it Mac OS X.
    spellings = {"(not set)": None, "<Other>": None, "Macintosh": "Mac OS X"}
    return Rule(names, lambda columns, *_: columns.text(*names).replace(spellings))


FORMAT = Format(
    rules={
        "tstamp": column("event_timestamp"),
        "client_id": column("user_pseudo_id"),
        "site_id": column("stream_id"),
        "event": column("event_name"),
        "page.url.raw": column("event_params.page_location"),
        "page.referrer.raw": Rule(_REFERRER, _referrer),
        "user_agent.os": _dimension("device.operating_system"),
        "user_agent.browser": _dimension("device.web_info.browser", "device.browser"),
        "user_agent.device": _dimension("device.category"),
        "country": _dimension("geo.country"),
        "app_version": _dimension("app_info.version"),
        "active_seconds": Rule((_ENGAGEMENT,), _active_seconds, can_fail=False),
        "revenue": Rule(("event_name", *_MONEY), _revenue),
        "profile_creation_date": column("user_first_touch_timestamp"),
        "ids.user_id": column("user_id"),
        **properties("platform", "geo.region", "geo.city", "device.language"),
        # The export has no event id. These tell apart the events that one batch sent at one time.
        **properties("event_bundle_sequence_id", "batch_event_index"),
    },
    property_records={"event_params": "", "user_properties": "user_"},
    signature=("event_timestamp", "event_name", "user_pseudo_id"),
)

"""Google Analytics 4, as its BigQuery export lays it out."""

from datetime import UTC, datetime, timedelta

import polars as pl

from usage_platform.core.hit import TIMESTAMP
from usage_platform.sources.columns import Columns
from usage_platform.sources.formats import campaigns
from usage_platform.sources.formats.format import Format, Rule, column, properties, shared, spelled
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.numbers import LARGEST, read_numbers
from usage_platform.sources.values.series import as_truths, first_of, label, matches, only
from usage_platform.sources.values.times import read_times

_ENGAGEMENT, _PAGE = "event_params.engagement_time_msec", "event_params.page_location"
_REFERRER = ("event_params.page_referrer", "event_params.ignore_referrer")
_DOLLARS = ("ecommerce.purchase_revenue_in_usd", "ecommerce.refund_value_in_usd", "event_value_in_usd")
_LOCAL = ("ecommerce.purchase_revenue", "ecommerce.refund_value", "event_params.value")
_MONEY = ("event_name", *_DOLLARS, *_LOCAL)
_EARNING_EVENTS = [
    *("purchase", "in_app_purchase", "app_store_subscription_convert", "app_store_subscription_renew"),
    "ad_impression",
]
# The system or an app store reports these while nobody uses the app.
_BACKGROUND_EVENTS = [
    *("app_remove", "app_update", "app_clear_data", "os_update", "app_store_refund"),
    *("notification_receive", "notification_dismiss", "notification_send"),
    *(f"app_store_subscription_{what}" for what in ("cancel", "convert", "renew")),
]
_FROM_A_DEVICE = (_PAGE, _ENGAGEMENT, "event_params.ga_session_id", "device.operating_system")
_FIRST_EVENTS = ["page_view", "screen_view", "first_visit", "first_open", "session_start"]
_SENDER = ("user_pseudo_id", "platform", "device.category", *_FROM_A_DEVICE)
_BATCH = {"batch_page_id": 41, "batch_ordering_id": 12, "batch_event_index": 10}  # and the bits of each
# Our part of a campaign -> its collected field, its event parameter and its first-touch field.
_TAGS = {
    part: (
        f"collected_traffic_source.manual_{collected}",
        f"event_params.{parameter}",
        f"traffic_source.{part}",
    )
    for part, collected, parameter in (
        ("source", "source", "source"),
        ("medium", "medium", "medium"),
        ("name", "campaign_name", "campaign"),
    )
}
_CLICK_ID = campaigns.click_id("collected_traffic_source.", "event_params.")
_OLDEST_TOUCH = datetime(2005, 1, 1, tzinfo=UTC)


def _signed(columns: Columns, names: tuple[str, ...], earning: list[str], refunds: list[str]) -> pl.Series:
    purchase, refund, value = (read_numbers(columns.raw(name), ".") for name in names)
    event = columns.text("event_name")
    return first_of(
        only(first_of(purchase, value), event.is_in(earning)),
        only(-first_of(refund, value).abs(), event.is_in(refunds)),
    )


def _dollars(columns: Columns) -> pl.Series:
    """Purchases, subscriptions and ads, less refunds. A cart's value is no revenue."""
    return _signed(columns, _DOLLARS, _EARNING_EVENTS, ["refund", "app_store_refund"])


def _revenue(columns: Columns, *_: object) -> pl.Series:
    """In dollars, or where Google has not converted an order, in the order's own currency."""
    with columns.borrowed():
        local = _signed(columns, _LOCAL, ["purchase"], ["refund"])
    return first_of(columns.once(_dollars), only(local, local.abs() <= LARGEST))


def _currency(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    is_dollars = columns.once(_dollars).is_not_null()
    if mapped := reading.columns.get("revenue"):
        is_dollars = pl.repeat("usd" in mapped.lower(), columns.height, eager=True)
    return first_of(label("USD", is_dollars), columns.text("event_params.currency"))


def _active_seconds(columns: Columns, *_: object) -> pl.Series:
    """A browser whose clock was set back reports a negative time. The event still happened."""
    seconds = read_numbers(columns.raw(_ENGAGEMENT), ".") / 1000
    return only(seconds, (seconds >= 0) & (seconds <= LARGEST))


def _first_touch(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    """Microseconds by the device's clock, whatever their size. Null if that clock cannot have been right."""
    written = columns.text("user_first_touch_timestamp")
    micros = written.cast(pl.Float64, strict=False)
    touched = first_of(
        only(micros, micros.abs() < 1e17).cast(pl.Int64).cast(TIMESTAMP),
        read_times(only(written, micros.is_null()), "UTC", "UTC", None),
    )
    happened = read_times(columns.raw("event_timestamp"), reading.timezone, reading.day_timezone, None)
    return only(touched, (touched >= _OLDEST_TOUCH) & (touched <= happened + timedelta(days=1)))


def _is_passive(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    """Background events, those of the Measurement Protocol, and all of a day on which a user was inactive."""
    event = columns.text("event_name")
    # The Measurement Protocol's events name no page, session or system. Google calls their device a desktop.
    is_bare = columns.text(*_FROM_A_DEVICE).is_null() & ~event.is_in(_FIRST_EVENTS)
    is_telling = columns.text("device.category").is_not_null() | (columns.text("platform") == "WEB")
    is_from_server = is_bare & (is_telling | columns.text("user_pseudo_id").is_null())
    is_passive = event.is_in(_BACKGROUND_EVENTS) | is_from_server
    # Only the daily tables say who was active.
    return (
        is_passive if reading.table == "intraday" else is_passive | ~as_truths(columns.raw("is_active_user"))
    )


def _sequence(columns: Columns, *_: object) -> pl.Series:
    """The page, the batch within the page and the event within the batch, as one number."""
    parts = [
        columns.text(name).cast(pl.Float64, strict=False).cast(pl.Int64, strict=False) for name in _BATCH
    ]
    sequence = pl.zeros(columns.height, pl.Int64, eager=True)
    for part, bits in zip(parts, _BATCH.values(), strict=True):
        sequence = sequence * (1 << bits) + part.fill_null(0).clip(0, (1 << bits) - 1)
    return only(sequence, first_of(*parts).is_not_null())


def _may_differ(rows: pl.DataFrame) -> pl.Series | None:
    """Events about items, in a table whose `items` were left out, as store format 1 archived tables."""
    if "items" in rows or not {"event_name", "ecommerce"} <= set(rows.columns):
        return None
    has_no_place = rows["batch_event_index"].is_null() if "batch_event_index" in rows else True
    return (
        matches(rows["event_name"].cast(pl.String), "_(item|item_list|promotion|cart|wishlist)$")
        & has_no_place
    )


def _campaign(columns: Columns, reading: Reading) -> dict[str, pl.Series]:
    """The event's own tags. `traffic_source` is the user's first, and so counts for an install alone."""
    event = columns.text("event_name")
    # A `source` parameter by itself is as likely to name a button.
    is_tagged = columns.text(_TAGS["medium"][1]).is_not_null() | matches(event, "campaign")
    tags = {
        part: first_of(
            columns.text(collected),
            only(columns.text(parameter), is_tagged),
            only(columns.text(first), event == "first_open"),
        )
        for part, (collected, parameter, first) in _TAGS.items()
    }
    # Google fills the same fields from the referrer, also after a click on an ad. Our rules judge those.
    has_origin = (
        columns.text(_REFERRER[0]).is_not_null() | _CLICK_ID.compute(columns, reading, b"").is_not_null()
    )
    is_derived = matches(tags["medium"], "^(organic|referral)$") & has_origin
    tags["name"] = only(tags["name"], ~matches(tags["name"], r"^\(.*\)$"))
    return {part: only(values, ~is_derived) for part, values in tags.items()}


def _tag(part: str) -> Rule:
    inputs = (
        "event_name",
        _REFERRER[0],
        *_CLICK_ID.inputs,
        *(name for names in _TAGS.values() for name in names),
    )
    return shared(Rule(inputs, lambda columns, reading, _: columns.once(_campaign, reading)[part]))


def _referrer(columns: Columns, *_: object) -> pl.Series:
    referrer, ignored = map(columns.text, _REFERRER)
    return only(referrer, ~ignored.is_in(["true", "1"]).fill_null(False))


def _dimension(*names: str) -> Rule:
    # ua-parser, which names the system for other sources, calls it Mac OS X.
    return spelled({"(not set)": None, "<Other>": None, "Macintosh": "Mac OS X"}, *names)


FORMAT = Format(
    rules={
        "tstamp": column("event_timestamp"),
        "client_id": column("user_pseudo_id", "user_id"),
        "site_id": column("stream_id"),
        "event": column("event_name"),
        "page.url.raw": column(_PAGE),
        "page.referrer.raw": Rule(_REFERRER, _referrer),
        "user_agent.os": _dimension("device.operating_system"),
        "user_agent.browser": _dimension("device.web_info.browser", "device.browser"),
        "user_agent.device": _dimension("device.category"),
        "country": _dimension("geo.country"),
        "app_version": _dimension("app_info.version"),
        "active_seconds": Rule((_ENGAGEMENT,), _active_seconds, judged=()),
        "revenue": Rule(_MONEY, _revenue, judged=("event_name", *_DOLLARS)),
        "currency": shared(Rule((*_MONEY, "event_params.currency"), _currency)),
        "order_id": shared(_dimension("ecommerce.transaction_id", "event_params.transaction_id")),
        "profile_creation_date": Rule(
            ("user_first_touch_timestamp", "event_timestamp"), _first_touch, judged=()
        ),
        "is_passive": shared(Rule(("event_name", "is_active_user", *_SENDER), _is_passive)),
        "sequence": Rule(tuple(_BATCH), _sequence),
        **{f"campaign.{part}": _tag(part) for part in _TAGS},
        "campaign.click_id": _CLICK_ID,
        "ids.user_id": column("user_id"),
        **properties("platform", "geo.region", "geo.city", "device.language"),
        # The export has no event id. These tell apart the events that one batch sent at one time.
        **properties("event_bundle_sequence_id", "batch_event_index"),
    },
    property_records={"event_params": "", "user_properties": "user_"},
    json_cells=("collected_traffic_source", "traffic_source"),
    tables=("intraday",),
    has_copies=True,
    may_differ=_may_differ,
    signature=("event_timestamp", "event_name", "user_pseudo_id"),
)

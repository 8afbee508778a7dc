"""Calls of Segment's specification, which RudderStack shares: as JSON, or as rows of a warehouse table."""

import polars as pl

from usage_platform.sources.columns import Columns
from usage_platform.sources.formats.format import Format, Rule, column, properties
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.numbers import read_numbers
from usage_platform.sources.values.series import first_of, only

_EVENT = ("type", "event_text", "event", "url", "path")
_REVENUE, _TOTAL = ("properties.revenue", "revenue"), ("properties.total", "total")
# These carry an order's revenue although no money changes hands.
_UNPAID = ["checkoutstarted", "checkoutstepviewed", "checkoutstepcompleted", "orderupdated", "ordercancelled"]


def _event(columns: Columns, *_: object) -> pl.Series:
    kind, name = columns.text("type").str.to_lowercase(), columns.text("event_text", "event")
    # A warehouse has a table for each type and so no column for it.
    page = only(
        pl.Series(["page"]).new_from_index(0, columns.height), columns.text("url", "path").is_not_null()
    )
    return first_of(only(kind, kind.is_in(["page", "screen"])), name, kind, page).fill_null("unknown")


def _page(part: str) -> Rule:
    """Outside a page call, `properties.url` is a product's or a link's."""
    own, context = (f"properties.{part}", part), f"context.page.{part}"

    def compute(columns: Columns, *_: object) -> pl.Series:
        return first_of(only(columns.text(*own), _event(columns) == "page"), columns.text(context))

    return Rule((*_EVENT, *own, context), compute)


def _revenue(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    revenue, total = columns.text(*_REVENUE), columns.text(*_TOTAL)
    # Few calls have an amount, and spelling the others' names would take longest.
    event = only(_event(columns), revenue.is_not_null() | total.is_not_null())
    event = event.str.to_lowercase().str.replace_all("[^a-z]", "")
    is_order = event.is_in(["ordercompleted", "completedorder", "orderrefunded"])
    is_paid = ~event.is_in([*_UNPAID, "page", "screen", "identify", "group"])
    written = first_of(only(revenue, is_paid), only(total, is_order))
    amount = read_numbers(written, reading.decimal)
    return amount.zip_with(event != "orderrefunded", -amount.abs())


def _email(columns: Columns, *_: object) -> pl.Series:
    """The traits of a group call are the account's."""
    is_group = columns.text("type").str.to_lowercase().eq_missing("group")
    return first_of(only(columns.text("traits.email"), ~is_group), columns.text("context.traits.email"))


def _system(columns: Columns, *_: object) -> pl.Series:
    return columns.text("context.os.name").replace({"iPhone OS": "iOS", "iPadOS": "iOS", "macOS": "Mac OS X"})


def _device(columns: Columns, *_: object) -> pl.Series:
    kinds = {"ios": "mobile", "android": "mobile", "ipados": "tablet", "tvos": "tv", "macos": "desktop"}
    kind = columns.text("context.device.type").str.to_lowercase()
    is_ipad = columns.text("context.device.model").str.starts_with("iPad")
    return kind.replace_strict(kinds, default=None, return_dtype=pl.String).set(
        is_ipad.fill_null(False), "tablet"
    )


FORMAT = Format(
    rules={
        "tstamp": column("timestamp", "originalTimestamp", "receivedAt"),
        "client_id": column("anonymousId", "previousId", "userId"),
        "hit_id": column("messageId", "id"),
        "event": Rule(_EVENT, _event),
        "page.url.raw": _page("url"),
        "page.referrer.raw": _page("referrer"),
        "user_agent.raw": column("context.userAgent"),
        "user_agent.os": Rule(("context.os.name",), _system),
        "user_agent.device": Rule(("context.device.type", "context.device.model"), _device),
        "ip_address.raw": column("context.ip", "request_ip"),
        "country": column("context.location.country"),
        "app_version": column("context.app.version"),
        "revenue": Rule((*_EVENT, *_REVENUE, *_TOTAL), _revenue),
        "ids.user_id": column("userId"),
        "ids.email": Rule(("type", "traits.email", "context.traits.email"), _email),
        "ids.account_id": column("groupId", "context.groupId"),
        "ids.previous_id": column("previousId"),
        **properties("name", "channel", "groupId", "context.locale", "context.library.name"),
        **properties("context.campaign.name", "context.campaign.source", "context.campaign.medium"),
    },
    property_records={"properties": ""},
    signature=("anonymousId|messageId", "messageId|receivedAt|context.library.name", "anonymousId|userId"),
)

"""Calls of Segment's specification, which RudderStack shares: as JSON, or as rows of a warehouse table."""

from collections.abc import Iterator

import polars as pl

from usage_platform.core import sparse
from usage_platform.core.sparse import Values
from usage_platform.sources.columns import Columns, key
from usage_platform.sources.formats import campaigns, orders, senders
from usage_platform.sources.formats.format import (
    Format,
    Rule,
    column,
    conditional,
    properties,
    shared,
    spelled,
)
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.currencies import shown_in
from usage_platform.sources.values.distinct import per_value
from usage_platform.sources.values.series import as_truths, first_of, label, matches, only

_CALLS = ("track", "page", "screen", "identify", "group", "alias")
_TABLES = {
    "pages": "page",
    "screens": "screen",
    "identifies": "identify",
    "groups": "group",
    "aliases": "alias",
}
_LIBRARY = "context.library.name"
_CALL = ("type", "event_text", "event", "url", "path", "previousId", "groupId", "name", "email")
_REVENUE, _TOTAL = ("properties.revenue", "revenue"), ("properties.total", "total")
_EMAIL = ("traits.email", "context.traits.email", "email")
_SENDER = (_LIBRARY, "channel", "context.channel", "context.active", "context.device.type", "context.os.name")
_DEVICE_LIBRARY = r"(?i)analytics\.js|javascript|ios|android|swift|react|flutter|unity|xamarin|amp$|roku"
# The envelope of a call, and the columns that a warehouse adds.
_NO_PROPERTY = (
    r"(context|integrations|_metadata)([._]|$)|_"
    r"|(sent_?at|uuid|uuid_ts|loaded_at|version|write_?key|project_?id|replay|rudder_?id)$"
)


def _call(columns: Columns, reading: Reading) -> pl.Series:
    """Each row's type of call. A warehouse has a table for each type, and so no column for it."""

    def known(types: pl.Series) -> pl.Series:
        types = types.str.to_lowercase()
        return only(types, types.is_in(_CALLS))

    named = per_value(known, columns.text("type"))
    if not named.null_count():
        return named

    def has(*names: str) -> pl.Series:
        with columns.borrowed():
            return columns.text(*names).is_not_null()

    everywhere = named.is_null()
    return first_of(
        named,
        label("track", has("event_text", "event")),
        *([label(_TABLES[reading.table], everywhere)] if reading.table else []),
        label("alias", has("previousId")),
        label("group", has("groupId")),
        label("page", has("url", "path")),
        label("screen", has("name") & ~has("email")),
        label("identify", everywhere),
    )


def _event(columns: Columns, reading: Reading, _: bytes = b"") -> pl.Series:
    call, name = columns.once(_call, reading), columns.text("event_text", "event")
    return first_of(only(name, (call != "page") & (call != "screen")), call)


def _page(part: str) -> Rule:
    """Outside a page call and a deep link, `properties.url` is a product's or that of a link to elsewhere."""
    own, context = (f"properties.{part}", part), f"context.page.{part}"

    def compute(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
        is_page = (columns.once(_call, reading) == "page") | campaigns.opens_link(_event(columns, reading))
        return first_of(only(columns.text(*own), is_page), columns.text(context))

    return Rule((*_CALL, *own, context), compute)


def _revenue(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    events = only(_event(columns, reading), columns.once(_call, reading) == "track")
    return orders.amount(events, columns.text(*_REVENUE), columns.text(*_TOTAL), reading.decimal)


def _currency(columns: Columns, *_: object) -> pl.Series:
    return first_of(
        columns.text("properties.currency", "currency"), shown_in(columns.text(*_REVENUE, *_TOTAL))
    )


def _email(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    """The traits of a group call are the account's, and an event's `email` may be anybody's."""
    call = columns.once(_call, reading)
    with columns.borrowed():
        in_table = only(columns.text("email"), call == "identify")
    return first_of(only(columns.text(_EMAIL[0]), call != "group"), columns.text(_EMAIL[1]), in_table)


def _is_passive(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    """The library counts for more than `channel`, which can be `server` for an app's batches too."""
    library = columns.text(_LIBRARY)
    has_device = columns.text("context.device.type", "context.os.name").is_not_null()
    says_server = columns.text("channel", "context.channel").is_in(["server", "sources"]).fill_null(False)
    # Kotlin and C# run on both sides. Calls of the HTTP API name no library, and are given `unknown`.
    may_be_server = says_server | matches(library, "(?i)kotlin|csharp|^unknown$")
    is_server = senders.is_server_library(library) | (
        may_be_server & ~has_device & ~matches(library, _DEVICE_LIBRARY)
    )
    is_inactive = first_of(~as_truths(columns.raw("context.active")), is_server)
    return is_inactive | senders.is_passive_event(_event(columns, reading))


def _device(columns: Columns, *_: object) -> pl.Series:
    kinds = {"ios": "mobile", "android": "mobile", "ipados": "tablet", "tvos": "tv", "macos": "desktop"}
    kind = columns.text("context.device.type").str.to_lowercase()
    is_ipad = columns.text("context.device.model").str.starts_with("iPad")
    return kind.replace_strict(kinds, default=None, return_dtype=pl.String).set(
        is_ipad.fill_null(False), "tablet"
    )


def _own_columns(columns: Columns) -> Iterator[tuple[str, Values]]:
    """A warehouse gives each trait or property a column of its own."""
    return ((name, values) for name, values in columns.rest() if "." not in name and FORMAT.reads(name))


def _traits(columns: Columns, reading: Reading) -> Iterator[tuple[str, Values]]:
    """Those of identify calls. RudderStack has them in the context."""
    is_identify = columns.once(_call, reading) == "identify"
    if is_identify.any():
        found = [*columns.within("traits."), *columns.within("context.traits."), *_own_columns(columns)]
        found += columns.within("context_traits_")
        yield from (
            (name, sparse.only(values, is_identify)) for name, values in found if key(name) != "email"
        )


def _other_properties(columns: Columns, reading: Reading) -> Iterator[tuple[str, Values]]:
    call, own = columns.once(_call, reading), list(_own_columns(columns))
    is_group, is_event = call == "group", ~call.is_in(["group", "identify"])
    if is_group.any():
        traits = (
            (name, values) for name, values in (*columns.within("traits."), *own) if key(name) != "email"
        )
        yield from ((f"group_{name}", sparse.only(values, is_group)) for name, values in traits)
    yield from ((name, sparse.only(values, is_event)) for name, values in own)


def _campaign(part: str) -> tuple[str, ...]:
    """A tapped push message and an attributed install have theirs among the properties."""
    return f"context.campaign.{part}", f"properties.campaign.{part}", f"campaign.{part}"


_SYSTEMS = {"iPhone OS": "iOS", "iPadOS": "iOS", "macOS": "Mac OS X"}

FORMAT = Format(
    rules={
        "tstamp": column("timestamp", "originalTimestamp", "receivedAt"),
        "client_id": column("anonymousId", "previousId", "userId"),
        "hit_id": column("messageId", "id"),
        "event": Rule(_CALL, _event),
        "page.url.raw": _page("url"),
        "page.referrer.raw": _page("referrer"),
        "user_agent.raw": column("context.userAgent"),
        "user_agent.os": spelled(_SYSTEMS, "context.os.name"),
        "user_agent.device": Rule(("context.device.type", "context.device.model"), _device),
        "ip_address.raw": column("context.ip", "request_ip"),
        "country": column("context.location.country"),
        "app_version": column("context.app.version"),
        "revenue": Rule((*_CALL, *_REVENUE, *_TOTAL), _revenue),
        **orders.details("properties.", ""),
        "currency": shared(Rule(("properties.currency", "currency", *_REVENUE, *_TOTAL), _currency)),
        "is_passive": Rule((*_CALL, *_SENDER), _is_passive),
        **campaigns.tags(
            "properties.", "", **{part: _campaign(part) for part in ("source", "medium", "name")}
        ),
        "ids.user_id": column("userId"),
        "ids.email": conditional(_EMAIL, _CALL, _email),
        "ids.account_id": column("groupId", "context.groupId"),
        "ids.previous_id": column("previousId"),
        **properties("name", "channel", "groupId", "context.locale", "context.active", _LIBRARY),
        **properties("context.campaign.name", "context.campaign.source", "context.campaign.medium"),
    },
    property_records={"properties": ""},
    traits=_traits,
    other_properties=_other_properties,
    unread=rf"(?!context([._]traits|$))(?:{_NO_PROPERTY})",
    tables=tuple(_TABLES),
    signature=(
        f"anonymousId|messageId|{_LIBRARY}",
        f"messageId|receivedAt|{_LIBRARY}",
        "anonymousId|userId",
    ),
)

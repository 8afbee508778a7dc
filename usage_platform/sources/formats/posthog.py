"""PostHog's events, as its batch exports give them."""

import re
from collections.abc import Iterator

import polars as pl

from usage_platform.core.sparse import Values
from usage_platform.sources.columns import Columns
from usage_platform.sources.formats import accounts, campaigns, distinct_ids, orders, senders
from usage_platform.sources.formats.format import Format, Rule, column, conditional, shared, spelled
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.series import as_truths, first_of, only

_DEVICE = "properties.$device_id"
_IDS = ("distinct_id", _DEVICE, "properties.$user_id", "properties.$anon_distinct_id", "properties.alias")
_URL = ("properties.$current_url", "properties.url")
_SENDER = ("properties.$lib", "properties.$is_server")
_STANDING = ("event", "properties.$is_identified", *_SENDER)
_TRAITS = ("properties.$set.", "set.", "person_properties.")
# The libraries' own bookkeeping, and the same first visit and flags on every event.
_NO_PROPERTY = (
    r"(properties\.)?(token$|\$(sdk_|lib_|initial_|session_entry_|session_recording_|replay_|set_once|elements"
    r"|active_feature_flags|feature_flag_payloads|configured_|plugins_|transformations_|insert_id|sent_at"
    r"|time$|group_set|geoip_(?!city_name|subdivision_1_name)))"
    r"|(?!properties|set(\.|$)|person_properties)"
)


def _is_server(columns: Columns) -> pl.Series:
    with columns.borrowed():
        is_marked = as_truths(columns.raw(_SENDER[1])).fill_null(False)
        return is_marked | senders.is_server_library(columns.text(_SENDER[0]))


def _people(columns: Columns) -> tuple[pl.Series, pl.Series]:
    """Each event's `user_id` and `previous_id`."""
    event, distinct_id = columns.text("event"), columns.text("distinct_id")
    is_identified = as_truths(columns.raw("properties.$is_identified"))
    guessed = distinct_ids.login(distinct_id, columns.text(_DEVICE), columns.once(_is_server))
    # A server sets a group's properties under an id such as `$company_7`.
    guessed = only(guessed, is_identified.is_null() & ~guessed.str.starts_with("$"))
    stated = only(distinct_id, is_identified | (event == "$identify"))
    with columns.borrowed():
        alias = only(columns.text("properties.alias"), event.is_in(["$create_alias", "$merge_dangerously"]))
    user_id, previous_id = distinct_ids.joined(
        first_of(stated, columns.text("properties.$user_id"), guessed), distinct_id, alias
    )
    anonymous = only(columns.text("properties.$anon_distinct_id"), event == "$identify")
    return user_id, first_of(previous_id, anonymous)


def _revenue(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    with columns.borrowed():
        total = columns.text("properties.total")
    return orders.amount(columns.text("event"), columns.text("properties.revenue"), total, reading.decimal)


def _is_passive(columns: Columns, *_: object) -> pl.Series:
    return columns.once(_is_server) | senders.is_passive_event(columns.text("event"))


def _url(columns: Columns, *_: object) -> pl.Series:
    with columns.borrowed():
        link = only(columns.text(_URL[1]), campaigns.opens_link(columns.text("event")))
    return first_of(columns.text(_URL[0]), link)


def _device(columns: Columns, *_: object) -> pl.Series:
    return columns.text("properties.$device_type").str.to_lowercase()


def _traits(columns: Columns, _: Reading) -> Iterator[tuple[str, Values]]:
    """The person's properties that the product set. PostHog adds the browser's and the campaign's."""
    own = rf"(?!\$|utm_|({'|'.join(campaigns.CLICK_IDS)})$)"
    return (trait for record in _TRAITS for trait in columns.within(record) if re.match(own, trait[0]))


def _properties(columns: Columns, _: Reading) -> Iterator[tuple[str, Values]]:
    """The product's own come before PostHog's of the same name, as `host` before `$host`."""
    found = sorted(columns.within("properties."), key=lambda entry: entry[0].startswith("$"))
    return (
        each for each in found if not each[0].startswith("$set.") and FORMAT.reads(f"properties.{each[0]}")
    )


FORMAT = Format(
    rules={
        "tstamp": column("timestamp"),
        "client_id": column(_DEVICE, "distinct_id"),
        "hit_id": column("uuid", "id"),
        "event": column("event"),
        "page.url.raw": Rule((*_URL, "event"), _url),
        "page.referrer.raw": spelled({"$direct": None}, "properties.$referrer"),
        "user_agent.raw": column("properties.$raw_user_agent", "properties.$user_agent"),
        "user_agent.os": spelled(
            {"iPadOS": "iOS", "macOS": "Mac OS X"}, "properties.$os", "properties.$os_name"
        ),
        "user_agent.browser": column("properties.$browser"),
        "user_agent.device": Rule(("properties.$device_type",), _device),
        "ip_address.raw": column("properties.$ip", "ip"),
        "country": column("properties.$geoip_country_code"),
        "app_version": column("properties.$app_version"),
        "revenue": Rule(("event", "properties.revenue", "properties.total"), _revenue),
        **orders.details("properties."),
        "is_passive": Rule(("event", *_SENDER), _is_passive),
        **campaigns.tags("properties."),
        "ids.user_id": conditional(_IDS, _STANDING, lambda columns, *_: columns.once(_people)[0]),
        "ids.previous_id": conditional(_IDS, _STANDING, lambda columns, *_: columns.once(_people)[1]),
        "ids.email": column(*(f"{record}email" for record in _TRAITS)),
        "ids.account_id": shared(
            column(*(f"properties.$groups.{kind}" for kind in accounts.KINDS), "properties.$group_0")
        ),
    },
    traits=_traits,
    other_properties=_properties,
    unread=_NO_PROPERTY,
    json_cells=("set", "person_properties"),
    signature=("distinct_id", "event", "timestamp", "properties"),
)

"""Mixpanel's events: the raw export, the tables of its pipelines, and both with one column per property."""

from collections.abc import Iterator

import polars as pl

from usage_platform.core.sparse import Values
from usage_platform.sources.columns import Columns
from usage_platform.sources.formats import accounts, campaigns, distinct_ids, orders, senders
from usage_platform.sources.formats.format import Format, Rule, column, conditional, shared, spelled
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.series import first_in_list, first_of, matches, only
from usage_platform.sources.values.times import read_times


def _at(name: str) -> tuple[str, ...]:
    """A property, or the column of its own that a pipeline or a CSV file gives it."""
    return f"properties.{name}", name.removeprefix("$")


_EVENT, _TIME, _LIBRARY, _URL = ("event", "event_name"), _at("time"), _at("mp_lib"), _at("$current_url")
_DEVICE, _DISTINCT, _INSERT = _at("$device_id"), _at("distinct_id"), _at("$insert_id")
_USER = (*_at("$user_id"), *_at("$identified_id"))
_ANONYMOUS, _MERGED = (*_at("$anon_id"), *_at("$anon_distinct_id")), _at("$distinct_ids")
_IDS = (*_DISTINCT, *_DEVICE, *_USER, *_ANONYMOUS, *_at("alias"), *_MERGED)
_REVENUE = (*_at("revenue"), "properties.$amount")
_GROUPS = tuple(name for kind in accounts.KINDS for name in _at(f"{kind}_id"))
_DEVICE_PREFIX = "$device:"
_MESSAGES = r"^\$(campaign_(delivery|received|bounced|open|marked_spam)|message_suppressed)$"
_NO_PROPERTY = r"(properties\.)?(token$|\$?mp_(api_|processing_|event_size|sent_by|loader)|\$initial_)"


def _time(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    """A project from before 2023 exports its local time as if it were an epoch. See `source.timezone`."""
    if reading.timezone == "UTC":
        return columns.raw(*_TIME)
    written = columns.text(*_TIME)
    epochs = read_times(only(written, written.str.contains(r"^[0-9.]+$")), "UTC", "UTC", None)
    return first_of(epochs.dt.to_string("%Y-%m-%d %H:%M:%S%.6f"), written)


def _hit_id(columns: Columns, *_: object) -> pl.Series:
    """For Mixpanel an `$insert_id` repeats an event only under the same name and time."""
    seconds = read_times(columns.raw(*_TIME), "UTC", "UTC", None).dt.epoch("s").cast(pl.String)
    return columns.text(*_INSERT) + ":" + seconds + ":" + columns.text(*_EVENT).fill_null("")


def _merged(columns: Columns, place: int) -> pl.Series:
    """One of the two ids that a `$merge` event joins."""
    return columns.text(*_MERGED).str.json_path_match(f"$[{place}]")


def _client(columns: Columns, *_: object) -> pl.Series:
    found = first_of(columns.text(*_DEVICE, *_DISTINCT, *_USER), _merged(columns, 0))
    return found.str.strip_prefix(_DEVICE_PREFIX)


def _is_server(columns: Columns) -> pl.Series:
    with columns.borrowed():
        return senders.is_server_library(columns.text(*_LIBRARY))


def _people(columns: Columns) -> tuple[pl.Series, pl.Series]:
    """Each event's `user_id` and `previous_id`."""
    event, distinct_id = columns.text(*_EVENT), first_of(_merged(columns, 0), columns.text(*_DISTINCT))
    guessed = distinct_ids.login(distinct_id, columns.text(*_DEVICE), columns.once(_is_server))
    guessed = only(guessed, ~guessed.str.starts_with(_DEVICE_PREFIX))
    with columns.borrowed():
        alias = first_of(only(columns.text(*_at("alias")), event == "$create_alias"), _merged(columns, 1))
    user_id, previous_id = distinct_ids.joined(first_of(columns.text(*_USER), guessed), distinct_id, alias)
    anonymous = only(columns.text(*_ANONYMOUS), event == "$identify")
    return user_id, first_of(previous_id, anonymous).str.strip_prefix(_DEVICE_PREFIX)


def _revenue(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
    with columns.borrowed():
        total = columns.text(*_at("total"))
    return orders.amount(columns.text(*_EVENT), columns.text(*_REVENUE), total, reading.decimal)


def _is_passive(columns: Columns, *_: object) -> pl.Series:
    event = columns.text(*_EVENT)
    return columns.once(_is_server) | senders.is_passive_event(event) | matches(event, _MESSAGES)


def _unless_on_a_page(rule: Rule) -> Rule:
    """The browser's library repeats a campaign on all later visits, so there only the URL counts."""

    def compute(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
        is_on_a_page = columns.text(*_URL).is_not_null() & columns.text(*_LIBRARY).eq_missing("web")
        return only(rule.compute(columns, reading, secret), ~is_on_a_page)

    return shared(Rule((*rule.inputs, *_URL, *_LIBRARY), compute))


def _device(columns: Columns, *_: object) -> pl.Series:
    system, model = columns.text(*_at("$os")), columns.text(*_at("$device"), *_at("$model"))
    kinds = dict.fromkeys(("Windows", "Mac OS X", "macOS", "Linux", "Chrome OS"), "desktop")
    kinds |= {"iOS": "mobile", "Android": "mobile", "iPadOS": "tablet", "tvOS": "tv"}
    return system.replace_strict(kinds, default=None, return_dtype=pl.String).set(
        matches(model, "^iPad"), "tablet"
    )


def _properties(columns: Columns, _: Reading) -> Iterator[tuple[str, Values]]:
    """The product's own come before Mixpanel's of the same name, as `city` before `$city`."""
    found = sorted(columns.rest(), key=lambda entry: "$" in entry[0])
    return ((name.removeprefix("properties."), values) for name, values in found if FORMAT.reads(name))


FORMAT = Format(
    rules={
        "tstamp": Rule(_TIME, _time),
        "client_id": Rule((*_DISTINCT, *_DEVICE, *_USER, *_MERGED), _client),
        "hit_id": conditional(_INSERT, (*_TIME, *_EVENT), _hit_id),
        "event": spelled({"$mp_web_page_view": "pageview", "mp_page_view": "pageview"}, *_EVENT),
        "page.url.raw": column(*_URL),
        "page.referrer.raw": spelled({"$direct": None}, *_at("$referrer")),
        "user_agent.raw": column(*_at("$user_agent")),
        "user_agent.os": spelled({"iPadOS": "iOS", "iPhone OS": "iOS", "macOS": "Mac OS X"}, *_at("$os")),
        "user_agent.browser": column(*_at("$browser")),
        "user_agent.device": shared(Rule((*_at("$os"), *_at("$device"), *_at("$model")), _device)),
        "ip_address.raw": column(*_at("ip")),
        "country": column(*_at("mp_country_code")),
        "app_version": column(*_at("$app_version_string"), *_at("$app_version")),
        "revenue": Rule((*_EVENT, *_REVENUE, *_at("total")), _revenue),
        **orders.details("properties.", ""),
        "is_passive": Rule((*_EVENT, *_LIBRARY), _is_passive),
        **{field: _unless_on_a_page(rule) for field, rule in campaigns.tags("properties.", "").items()},
        "ids.user_id": conditional(_IDS, (*_EVENT, *_LIBRARY), lambda columns, *_: columns.once(_people)[0]),
        "ids.previous_id": conditional(
            _IDS, (*_EVENT, *_LIBRARY), lambda columns, *_: columns.once(_people)[1]
        ),
        "ids.email": column("properties.$email", "$email"),
        "ids.account_id": shared(Rule(_GROUPS, lambda columns, *_: first_in_list(columns.text(*_GROUPS)))),
    },
    other_properties=_properties,
    unread=_NO_PROPERTY,
    signature=(
        "|".join(_EVENT),
        "|".join(_TIME),
        "|".join(_DISTINCT),
        "|".join(("properties.distinct_id", *_INSERT, *_LIBRARY)),
    ),
)

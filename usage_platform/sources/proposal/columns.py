"""Guesses which column holds which field, from the columns' names and from what they hold."""

import re
from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from usage_platform.core.hit import FIELDS, is_usable_client_id
from usage_platform.sources.columns import Columns, key
from usage_platform.sources.formats import FORMATS
from usage_platform.sources.values.times import read_times

# Column name -> its values in all the samples, as text.
Cells = dict[str, pl.Series]

_DATE_ALONE = r"^([0-9]{8}|[0-9]+[-/.][0-9A-Za-z]+[-/.][0-9]+)$"
_TIME_OF_DAY = r"^[0-9]{1,2}:[0-9]{2}"
_LOGINS = "user_id login_id customer_id member_id uid username user"
_ACCOUNTS = "account_id company_id org_id organization_id organisation_id workspace_id tenant_id team_id"
_TIMES = "timestamp event_time event_timestamp datetime occurred_at time ts created_at server_time date"
_DEVICES = (
    "anonymous_id visitor_id device_id cookie_id distinct_id installation_id install_id cid uuid visitor"
)
_CLIENTS = f"{_DEVICES} cookie client {_LOGINS} account_id"
# Other names for our fields, the likeliest first. A bare `price` or `duration` may mean anything.
_SYNONYMS = {
    "hit_id": "event_id message_id insert_id",
    "site_id": "site app_id",
    "event": "event_name event_type action",
    "page.url.raw": "url page_location page_path path uri href page",
    "page.referrer.raw": "referrer referer referrer_url http_referer",
    "user_agent.raw": "ua http_user_agent agent",
    "user_agent.os": "os os_name operating_system",
    "user_agent.browser": "browser browser_name",
    "user_agent.device": "device_type device_category",
    "user_agent.is_crawler": "is_crawler is_bot bot",
    "ip_address.raw": "ip client_ip remote_addr",
    "country": "country_code geo_country",
    "active_seconds": "engaged_seconds engagement_seconds",
    "revenue": "purchase_revenue order_total",
    "profile_creation_date": "install_date installed_at",
    "ids.user_id": _LOGINS,
    "ids.email": "email mail user_email email_address",
}
# When a row was handled, or something about its user.
_NO_EVENT_TIME = re.compile(
    r"process|ingest|load|import|insert|export|sync|etl|updated|modified|partition|batch"
    r"|signup|signedup|regist|install|birth|first|last|expir|due|joined|(user|account|profile)created"
)
# What most values of a column must hold to be this field.
_FORMS = {
    "user_agent.raw": "/",
    "ids.email": "@|^[0-9a-fA-F]{32,}$",
    "revenue": "[0-9]",
    "active_seconds": "[0-9]",
}


def cells_of(samples: Sequence[Columns]) -> Cells:
    """The columns that have a value, under one spelling each."""
    names = {key(name): name for each in samples for name in sorted(each.names)}
    found = {name: pl.concat(each.text(name).alias("") for each in samples) for name in names.values()}
    return {name: values for name, values in found.items() if values.count()}


def named(cells: Cells, synonyms: str) -> list[str]:
    """The columns with one of these names, in their order. A name may also be a key within a record."""
    within = {name: key(name.rpartition(".")[2]) for name in cells if _is_in_record(name)}
    own = [name for word in synonyms.split() for name in cells if key(name) == key(word)]
    return own + [name for word in synonyms.split() for name, last in within.items() if last == key(word)]


def is_header(names: Sequence[str]) -> bool:
    """Whether a line names a time and a client."""
    keys = set(map(key, names))
    return all(
        keys.intersection(map(key, words.split())) for words in (f"tstamp {_TIMES}", f"client_id {_CLIENTS}")
    )


def guess_native(cells: Cells) -> dict[str, str]:
    """`source.columns` for the fields that no column of their own name fills."""
    native = FORMATS["native"]
    filled = set(map(key, cells))
    fields = ("tstamp", "client_id", *_SYNONYMS)
    present = {field for field in fields if filled.intersection(map(key, native.inputs(field) or [field]))}
    own = set(map(key, native.inputs(*FIELDS)))
    free = {name: values for name, values in cells.items() if key(name) not in own}

    guessed = {}
    clients = [] if "client_id" in present else _clients(free)
    client = next((cells[name] for name in clients or named(cells, "client_id")), None)
    for name in ["tstamp"] if "tstamp" in present else _times(free, client)[:1]:
        day = named(cells, name)[0] if "tstamp" in present else name
        clock = next((other for other in free if _all_match(free[other], _TIME_OF_DAY)), None)
        if clock and _all_match(cells[day], _DATE_ALONE):
            guessed["tstamp"] = f"{day} + {clock}"
        elif "tstamp" not in present:
            guessed["tstamp"] = day
        free.pop(day, None)
    if clients:
        guessed["client_id"] = " or ".join(clients)
        del free[clients[0]]
    for field, synonyms in _SYNONYMS.items():
        if field == "ids.user_id" and not named(cells, _LOGINS):
            # Without any other login, an account is one user's.
            synonyms = "account_id"
        found = (name for name in named(free, synonyms) if not _is_in_record(name))
        if field not in present and (name := next((name for name in found if _fits(field, free[name])), "")):
            guessed[field] = name
            del free[name]
    return guessed


def guess_account(cells: Cells, taken: Sequence[str]) -> str | None:
    """The column that names a user's company or team."""
    used = {name for entry in taken for name in entry.split(" or ")}
    return next(
        (name for name in named(cells, _ACCOUNTS) if name not in used and _usable(cells[name]).any()), None
    )


def _is_in_record(name: str) -> bool:
    return key(name.rpartition(".")[0]) in ("properties", "eventproperties", "userproperties", "eventparams")


def _usable(ids: pl.Series) -> pl.Series:
    return ids.to_frame("id").select(is_usable_client_id(pl.col("id"))).to_series()


def _clients(cells: Cells) -> list[str]:
    """The client's column, and a login's if that names the rows in which the first has no value."""
    found = [name for name in named(cells, _CLIENTS) if _usable(cells[name]).any()]
    # A `uuid` that never recurs is the event's.
    recurring = [
        name for name in found if key(name) != "uuid" or cells[name].drop_nulls().is_duplicated().any()
    ]
    if not (found := recurring or found):
        return []
    first, logins = cells[found[0]], named(cells, _LOGINS)
    others = [name for name in found[1:] if name in logins and (first.is_null() & _usable(cells[name])).any()]
    return [found[0], *others[:1]]


def _times(cells: Cells, client: pl.Series | None) -> list[str]:
    """The columns that may say when an event happened, the likeliest first."""
    known = named(cells, _TIMES)
    names = [name for name in dict.fromkeys((*known, *cells)) if not _NO_EVENT_TIME.search(key(name))]
    times = {name: read for name in names if (read := _as_times(cells[name])) is not None}
    sound = [
        name
        for name in times
        if not any(_is_load_time(times[name], other, client) for other in times.values())
    ]
    # A date beside a full time is that time's day. A column that most rows lack is about something else.
    sound.sort(key=lambda name: times[name].null_count() > times[name].len() / 2)
    if sound and _all_match(cells[sound[0]], _DATE_ALONE):
        sound[:0] = [name for name in sound[1:] if _is_time_on(times[name], times[sound[0]])]
    return sound or known


def _as_times(values: pl.Series) -> pl.Series | None:
    start = values.drop_nulls().head(50)
    years = read_times(start, "UTC", "UTC", None).dt.year()
    return (
        read_times(values, "UTC", "UTC", None)
        if years.is_between(1995, 2100).sum() > start.len() / 2
        else None
    )


def _is_load_time(times: pl.Series, other: pl.Series, client: pl.Series | None) -> bool:
    """Whether the rows got these times in one go, long after the `other` times, which vary for a client."""
    both = pl.DataFrame({"own": times, "other": other, "client": client}).drop_nulls(["own", "other"])
    spans = (pl.max(name) - pl.min(name) for name in ("own", "other"))
    is_brief = (next(spans) * 10 + timedelta(hours=1)) < next(spans)
    varies = (pl.col("other").n_unique().over("client") > 1).any()
    return bool(both.select(is_brief & varies & (pl.col("own") >= pl.col("other")).all()).item())


def _is_time_on(times: pl.Series, days: pl.Series) -> bool:
    gaps = (times - days).drop_nulls()
    return bool((gaps.abs() < timedelta(hours=38)).all() and (gaps != timedelta(0)).any())


def _fits(field: str, values: pl.Series) -> bool:
    values = values.drop_nulls()
    if field == "hit_id":
        # An `event_id` with few values is a kind of event, and would make most hits duplicates.
        return values.n_unique() > values.len() * 0.6
    if field.startswith("ids."):
        values = values.filter(_usable(values))
    return values.str.contains(_FORMS.get(field, "")).sum() > values.len() / 2


def _all_match(values: pl.Series, pattern: str) -> bool:
    return values.count() > 0 and values.str.contains(pattern).all()

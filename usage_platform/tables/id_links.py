"""`id_links`: which client has which stitching value, and the profiles that follow.

Links can be undone, so a day may have to recompute a profile from all of its links. To find them
in two look-ups, each link carries a `group_id`. A group is everything that ever was connected:
groups only merge, and every profile lies within one.

An alias is stored as a login on the client that has the previous id, whether or not there is such a client.
"""

from collections.abc import Iterator, Sequence
from datetime import date

import polars as pl

from usage_platform.config import Config
from usage_platform.config.models import StitchingKey
from usage_platform.core.hit import TIMESTAMP, is_placeholder
from usage_platform.tables.client_ids import ARRIVALS, CLIENT_IDS, LOGIN, PREVIOUS_ID
from usage_platform.tables.lookups import latest_among
from usage_platform.tables.ordering import detached
from usage_platform.tables.stitching import judge_links, limit
from usage_platform.tables.table import ALL_DAYS, Day, Step, Table, optional, required

_LINK = ["client_id", "key", "value"]
_VALUE = ["key", "value"]
# What decides whether a client names its profile.
_AGE = ["first_seen_date", "has_hits"]

_COLUMNS = {
    "submission_date": required(pl.Date, "The day."),
    "client_id": required(pl.String, "The cookie or device, or an alias's previous id."),
    "key": required(pl.String, "The stitching key."),
    "value": required(pl.String, "Its value."),
    "first_seen_date": optional(pl.Date, "The client's first day. Null until it has an active hit."),
    "has_hits": required(pl.Boolean, "The client has a hit of its own, active or passive."),
    "first_tstamp": optional(TIMESTAMP, "For `user_id`, the client's first hit with this value."),
    "is_alias": required(pl.Boolean, "A hit with this `user_id` has `client_id` as its previous id."),
    "group_id": required(pl.String, "The oldest of all clients that were ever connected with this one."),
    "has_too_many_clients": required(pl.Boolean, "The value is over `max_clients` and links nobody."),
    "has_too_many_values": required(pl.Boolean, "The client is over `max_values` and links nobody."),
}


def table(config: Config) -> Table:
    return Table(
        "id_links",
        "One row per client, stitching key and value, on the day it first appears or its standing changes.",
        columns=_COLUMNS,
        rules={"first_seen_date is not ahead": pl.col("first_seen_date") <= pl.col("submission_date")},
        key=tuple(_LINK),
        compute=lambda day: detached(day.get(STITCHED)[0]),
        reads=[STITCHED],
        per_group=True,
        is_internal=True,
        shown_as="profiles",
    )


def _stitch(day: Day) -> tuple[pl.DataFrame, pl.DataFrame]:
    history, profiles = day.earlier("id_links"), day.earlier("profiles")
    return stitch(
        day.date, day.get(CLIENT_IDS), day.get(ARRIVALS), history, profiles, day.config.stitching_keys
    )


STITCHED = Step(
    "stitched",
    compute=_stitch,
    reads=[CLIENT_IDS, ARRIVALS],
    looks_back={"id_links": ALL_DAYS, "profiles": ALL_DAYS},
)


def stitch(
    day: date,
    ids: pl.DataFrame,
    arrivals: pl.DataFrame,
    history: pl.LazyFrame,
    profiles: pl.LazyFrame,
    keys: Sequence[StitchingKey],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The day's `id_links`, and the `profile_id` of every client that they can affect.

    `ids` and `arrivals` are the day's, and `history` and `profiles` hold all earlier days.
    """
    # Days of store format 1 lack these columns.
    history = history.with_columns(pl.col("has_hits").fill_null(True), pl.col("is_alias").fill_null(False))
    today = _once_each(ids.filter(pl.col("key").is_in([key.key for key in keys])))
    woken = _woken(day, arrivals, history)
    logins, aliases = today.filter(key=LOGIN), today.filter("is_alias")
    near = latest_among(
        history,
        _LINK,
        pl.concat([today["client_id"], woken["client_id"], logins["value"]]),
        pl.concat([today["value"], aliases["client_id"]]),
    )
    new = today.join(near, on=_LINK, how="anti")
    new_aliases = aliases.join(near.filter("is_alias"), on=_LINK, how="anti") if aliases.height else aliases
    if new.is_empty() and new_aliases.is_empty() and woken.is_empty():
        return near.clear(), near.clear().select("client_id", "first_seen_date", profile_id="client_id")

    old = latest_among(history, _LINK, _touched_groups(near, new, new_aliases, woken))
    crowded = (
        pl.concat([near.join(new, on=_VALUE, how="semi"), new], how="diagonal")
        .group_by(_VALUE)
        .agg(pl.len(), pl.any("has_too_many_clients"))
        .filter((pl.col("len") > limit(keys, "max_clients")) | pl.col("has_too_many_clients"))
        .select(*_VALUE, is_crowded=True)
    )
    links = pl.concat([old, new.with_columns(has_hits=True)], how="diagonal").with_columns(is_revised=False)
    if new_aliases.height or woken.height:
        ages = pl.concat([woken, _ages(day, new_aliases, arrivals, profiles)])
        links = _revise(links, ages.unique("client_id"), new_aliases)
    links = links.join(crowded, on=_VALUE, how="left").with_columns(
        is_crowded=(pl.col("is_crowded") | pl.col("has_too_many_clients")).fill_null(False)
    )
    links, stitched = judge_links(links, keys)
    standing = {
        "group_id": "group",
        "has_too_many_clients": "is_crowded",
        "has_too_many_values": "is_overloaded",
    }
    has_changed = pl.any_horizontal(
        "is_revised", *(pl.col(was).ne_missing(pl.col(now)) for was, now in standing.items())
    )
    changed = links.filter(has_changed).with_columns(**standing, submission_date=pl.lit(day))
    return changed.select(old.columns), stitched


def _once_each(ids: pl.DataFrame) -> pl.DataFrame:
    """An alias can repeat a login, or another alias."""
    if not ids["is_alias"].any():
        return ids
    return ids.group_by(_LINK).agg(pl.min("first_seen_date", "first_tstamp"), pl.any("is_alias"))


def _arrived(day: date, arrivals: pl.DataFrame) -> pl.DataFrame:
    return arrivals.select(
        "client_id", first_seen_date=pl.when(~pl.col("is_passive_only")).then(day), has_hits=True
    )


def _woken(day: date, arrivals: pl.DataFrame, history: pl.LazyFrame) -> pl.DataFrame:
    """The ages of the clients that had links before today's first hit, or first active hit."""
    ageless = history.filter(pl.col("first_seen_date").is_null()).select("client_id").collect()
    return _arrived(
        day, arrivals.join(ageless, on="client_id", how="semi") if ageless.height else arrivals.clear()
    )


def _ages(day: date, aliases: pl.DataFrame, arrivals: pl.DataFrame, profiles: pl.LazyFrame) -> pl.DataFrame:
    """The ages of the clients that aliases name. An alias may come from any other client."""
    named = aliases.select("client_id").unique()
    if named.is_empty():
        return _arrived(day, arrivals.clear())
    is_active = ~pl.col("is_passive_only").fill_null(False)
    logged = profiles.join(named.lazy(), on="client_id", how="semi").select(
        "client_id", first_seen_date=pl.when(is_active).then("submission_date"), has_hits=True
    )
    today = _arrived(day, arrivals.join(named, on="client_id", how="semi"))
    sources = pl.concat([named.with_columns(has_hits=False), today, logged.collect()], how="diagonal")
    return sources.group_by("client_id").agg(pl.min("first_seen_date"), pl.any("has_hits"))


def _touched_groups(
    near: pl.DataFrame, new: pl.DataFrame, new_aliases: pl.DataFrame, woken: pl.DataFrame
) -> pl.Series:
    """The groups of the day's news. An alias and a login that equals its previous id touch each other."""
    clients = pl.concat([new["client_id"], new_aliases["client_id"], woken["client_id"]]).to_frame()
    values = pl.concat([new.select(_VALUE), new_aliases.select("key", value="client_id")])
    found = [
        near.join(clients, on="client_id", how="semi"),
        near.filter(~pl.col("has_too_many_clients")).join(values, on=_VALUE, how="semi"),
    ]
    if near["is_alias"].any():
        named = new.select("key", client_id="value")
        found.append(near.filter("is_alias").join(named, on=["key", "client_id"], how="semi"))
    return pl.concat(found)["group_id"]


def _revise(links: pl.DataFrame, ages: pl.DataFrame, new_aliases: pl.DataFrame) -> pl.DataFrame:
    """Gives links their clients' present ages, and marks those that have become aliases."""
    joined = links.join(ages, on="client_id", how="left", suffix=":now").join(
        new_aliases.select(*_LINK, "is_alias"), on=_LINK, how="left", suffix=":now"
    )
    now = {name: pl.coalesce(f"{name}:now", name) for name in (*_AGE, "is_alias")}
    is_revised = pl.any_horizontal(pl.col(name).ne_missing(value) for name, value in now.items())
    return joined.with_columns(**now, is_revised=is_revised).select(links.columns)


def connected(
    clients: pl.Series, hits: Sequence[pl.DataFrame], links: pl.DataFrame, config: Config
) -> Iterator[pl.Series]:
    """Ever wider circles around some clients, until one holds all that stitching could connect with them.

    `hits` are theirs, and may bring links that are not yet among `links`. Since an alias names a login
    or a client, any value may be a client's id.
    """
    keys = [key.key for key in config.stitching_keys]
    fields = [*(f"ids.{key}" for key in keys), *([PREVIOUS_ID] if LOGIN in keys else [])]
    values = [frame[name] for frame in hits for name in fields if name in frame.columns]
    named = pl.concat([clients.clear(), *values]).to_frame("value").filter(~is_placeholder(pl.col("value")))
    aliases = [
        frame[PREVIOUS_ID].drop_nulls() for frame in hits if PREVIOUS_ID in {*fields} & {*frame.columns}
    ]
    circle = pl.concat([clients, *aliases]).unique()
    reached = news = pl.concat([circle, named["value"]]).unique()
    while len(news):
        yield circle
        near = links.filter(pl.any_horizontal(pl.col("client_id", "value").is_in(news.implode())))
        circle = pl.concat([circle, near["client_id"]]).unique()
        ends = pl.concat([near["client_id"], near["value"]]).unique()
        news = ends.filter(~ends.is_in(reached.implode()))
        reached = pl.concat([reached, news])
    yield circle


def over_limit(links: pl.LazyFrame) -> pl.DataFrame:
    """The ids that link nobody: `field` and `value`. An alias can bring a client back within its limit."""
    columns = ["client_id", "key", "value", "has_too_many_clients", "has_too_many_values"]
    marked = links.filter(pl.any_horizontal(columns[-2:])).select(columns).collect()
    found = [marked.filter("has_too_many_clients").select(field="ids." + pl.col("key"), value="value")]
    if (clients := marked.filter("has_too_many_values")).height:
        still = links.join(clients.lazy(), on="client_id", how="semi").filter(
            "has_too_many_values", pl.col("submission_date") == pl.max("submission_date").over("client_id")
        )
        found.append(still.select(field=pl.lit("client_id"), value="client_id").collect())
    return pl.concat(found).unique().sort("field", "value")

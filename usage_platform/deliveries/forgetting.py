"""`forget`: finds all of a person's clients and ids, and erases them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import date

import polars as pl

from usage_platform.config import Config
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import flatten, is_placeholder, is_usable_client_id, slug, with_fields
from usage_platform.deliveries.corrections import source_for
from usage_platform.deliveries.erasure import finish_erasure, tombstone
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.pipeline.plan import require_same_timezone, source_settings
from usage_platform.pipeline.records import days_under_other_settings
from usage_platform.store import Store
from usage_platform.store.state import State
from usage_platform.tables import id_links
from usage_platform.tables.client_ids import IDS_SCHEMA, id_keys


@dataclass(frozen=True)
class Person:
    clients: list[str]
    # Keys and values. A hit that carries one is erased, whatever its client.
    ids: list[tuple[str, str]]
    hits: int


def parse_id(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UsageError("--id takes KEY=VALUE, such as user_id=42.")
    return slug(key.removeprefix("ids.")), value


def find_person(store: Store, clients: Collection[str], ids: Collection[tuple[str, str]]) -> Person:
    """Looks in the archive too, since waiting and trashed hits are in no profile."""
    _refuse_placeholders(clients, ids)
    config, state = store.config, store.state.read()
    keys = {*(key for key, _ in ids), *(key.key for key in config.stitching_keys)}
    _require_todays_columns(config, state, ["client_id", *(f"ids.{key}" for key in keys)])
    links = _archived_links(store, state, keys)
    _require_known_keys(store, keys - set(links["key"].unique()))
    named = pl.DataFrame(list(ids), schema={"key": pl.String, "value": pl.String}, orient="row")
    seeds = pl.concat(
        [pl.Series(list(clients), dtype=pl.String), links.join(named, on=["key", "value"])["client_id"]]
    )

    for key in config.stitching_keys:
        if key.regexp:
            links = links.filter((pl.col("key") != key.key) | pl.col("value").str.contains(key.regexp))
    no_history = pl.LazyFrame(schema=store.catalog["id_links"].dtypes)
    standing, stitched = id_links.stitch(date.max, links, no_history, config.stitching_keys)
    published = (
        store.tables.scan("profiles", columns=["client_id", "profile_id"])
        .unique("client_id", keep="last")
        .collect()
    )
    everyone = pl.concat(
        [seeds, *(_same_profile(profiles, seeds) for profiles in (stitched, published))]
    ).unique()

    # A value that many share, or one of the many on a shared device, may be someone else's.
    own = standing.filter(
        pl.col("client_id").is_in(everyone.implode()),
        ~pl.col("has_too_many_clients"),
        ~pl.col("has_too_many_values"),
    )
    person_ids = sorted({*ids, *own.select("key", "value").rows()})
    hits = _count_hits(store, state, everyone, person_ids)
    outdated = days_under_other_settings(store.catalog, state)
    if not hits and outdated and published["client_id"].is_in(list(clients)).any():
        raise UsageError(
            "That client is in days that were built under earlier source settings, and today's read another "
            f"client_id from its rows. Run `usage-platform redo {outdated[0]}`, then forget that one."
        )
    return Person(everyone.sort().to_list(), person_ids, hits)


def forget(store: Store, person: Person, notify: Callable[[str], None]) -> None:
    """Erases the person from the archive and marks their days stale. A run then clears the tables."""
    with store.lock(notify):
        state = store.state.read()
        require_same_timezone(store.config, state)
        state.forgotten |= {tombstone(state, "client_id", client) for client in person.clients}
        state.forgotten |= {tombstone(state, f"ids.{key}", value) for key, value in person.ids}
        state.is_erasing = True
        store.state.write(state)
        finish_erasure(store, state)
        judge_rejections(store, state)
        store.clear_staging()
        store.archive.sweep(state)


def _refuse_placeholders(clients: Collection[str], ids: Collection[tuple[str, str]]) -> None:
    unusable = [
        *(client for client in clients if not pl.select(is_usable_client_id(pl.lit(client))).item()),
        *(value for _, value in ids if pl.select(is_placeholder(pl.lit(value))).item()),
    ]
    if unusable:
        raise UsageError(f'"{unusable[0]}" is a placeholder that names nobody. Give a real id.')


def _require_todays_columns(config: Config, state: State, fields: Collection[str]) -> None:
    """A delivery from before a column was named as an id would be searched without that column."""
    for delivery in state.deliveries.values():
        today = source_for(config, delivery)
        is_outdated = any(today.columns.get(name) != delivery.source.columns.get(name) for name in fields)
        if is_outdated and delivery.unfit_settings != source_settings(today):
            since = min(delivery.days, default="today")
            raise UsageError(
                f"{delivery.name} was taken in under other source.columns, so its ids could be missed. "
                f"Run `usage-platform redo {since}`, then forget again."
            )


def _require_known_keys(store: Store, without_values: set[str]) -> None:
    """A mistyped key must not pass for a person without hits."""
    if unknown := without_values - set(id_keys(store.config)):
        fields = flatten(store.tables.scan("trash")).collect_schema().names()
        known = [name.removeprefix("ids.") for name in fields if name.startswith("ids.")]
        raise UsageError(f"No hit has ids.{min(unknown)}. The keys are: {', '.join(known) or 'none'}.")


def _archived_hits(store: Store, state: State, keys: Collection[str]) -> Iterator[pl.DataFrame]:
    fields = [f"ids.{key}" for key in sorted(keys)]
    for delivery_id, delivery in state.deliveries.items():
        for part in delivery.rows:
            for piece in store.archive.pieces(delivery_id, delivery, part):
                yield with_fields(piece.hits(state.key), fields).select("client_id", *fields)


def _archived_links(store: Store, state: State, keys: Collection[str]) -> pl.DataFrame:
    found = [pl.DataFrame(schema=IDS_SCHEMA)]
    for hits in _archived_hits(store, state, keys) if keys else ():
        links = (
            hits.unique()
            .unpivot(index="client_id", variable_name="key")
            .filter(is_usable_client_id(pl.col("client_id")), ~is_placeholder(pl.col("value")))
            .with_columns(pl.col("key").str.strip_prefix("ids."), first_seen_date=pl.lit(date(1970, 1, 1)))
        )
        found.append(links.select(IDS_SCHEMA.keys()))
    return pl.concat(found).unique()


def _same_profile(profiles: pl.DataFrame, clients: pl.Series) -> pl.Series:
    theirs = profiles.filter(pl.col("client_id").is_in(clients.implode()))
    return profiles.join(theirs, on="profile_id", how="semi")["client_id"]


def _count_hits(store: Store, state: State, clients: pl.Series, ids: Collection[tuple[str, str]]) -> int:
    is_theirs = pl.any_horizontal(
        pl.col("client_id").is_in(clients.implode()), *(pl.col(f"ids.{key}") == value for key, value in ids)
    )
    return sum(
        hits.filter(is_theirs).height for hits in _archived_hits(store, state, {key for key, _ in ids})
    )

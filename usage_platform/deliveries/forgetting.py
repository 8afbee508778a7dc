"""`forget`: finds all that is one person's, and erases it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import polars as pl

from usage_platform.config import Config
from usage_platform.config.models import StitchingKey
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import flatten, is_placeholder, is_usable_client_id, slug, with_fields
from usage_platform.deliveries import tombstones
from usage_platform.deliveries.corrections import changing, source_for
from usage_platform.deliveries.erasure import finish_erasure
from usage_platform.deliveries.expired_people import expired_links
from usage_platform.deliveries.identity import PERSONAL_KEYS, USER_ID, Id, Identity, IdentitySearch
from usage_platform.deliveries.search import ArchiveSearch, archived_pieces
from usage_platform.deliveries.tombstones import Tombstones, Verdict, tombstone
from usage_platform.pipeline.plan import make_plan, source_settings
from usage_platform.pipeline.records import days_under_other_settings
from usage_platform.sources.reading import UNDATED
from usage_platform.store import Store
from usage_platform.store.manifest import Manifest
from usage_platform.store.pieces import Piece
from usage_platform.store.state import State


@dataclass(frozen=True)
class Person(Identity):
    # Their anonymous hits on shared clients, as client and time.
    instants: list[str]
    # Where access logs saw their clients.
    addresses: list[str]
    # The archive's files that hold nothing of theirs.
    clean: frozenset[str]

    def add_tombstones(self, state: Manifest) -> list[str]:
        """Adds the person to a state's forgotten ones, and returns the values to search the archive for."""
        ids = [
            *(("client_id", each) for each in self.clients),
            *((f"ids.{key}", each) for key, each in self.ids),
        ]
        others = [
            *((tombstones.SHARED_CLIENT, each) for each in self.shared_clients if self.instants),
            *((tombstones.ADDRESS, each) for each in self.addresses),
        ]
        instants = [(tombstones.INSTANT, each) for each in self.instants]
        state.forgotten = state.forgotten | {tombstone(state, *each) for each in (*ids, *others, *instants)}
        if any(key == USER_ID for key, _ in self.ids):
            state.forgotten_with_login = state.forgotten_with_login | {
                tombstone(state, *each) for each in ids
            }
        return sorted({value for _, value in (*ids, *others)})

    def tombstones(self, state: State) -> Tombstones:
        """Judges rows as if this person alone were forgotten."""
        trial = Manifest(secret=state.secret)
        values = self.add_tombstones(trial)
        return Tombstones(trial, values)


def parse_id(text: str) -> Id:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UsageError("--id takes KEY=VALUE, such as user_id=42.")
    if (key := slug(key.removeprefix("ids."))) == "previous_id":
        raise UsageError("An alias is a user or a client. Name it with --id user_id=VALUE or --client ID.")
    return key, value


def find_person(
    store: Store, clients: Collection[str], ids: Collection[Id], *, everyone: bool = False
) -> Person:
    """Looks in the archive, since waiting and trashed hits are in no profile, and at the expired days.

    With `everyone`, takes the clients whoever used them, and follows no id.
    """
    _refuse_placeholders(clients, ids)
    config, state = store.config, store.state.read()
    store.check(state, needs_whole_archive=True)
    keys = _login_keys(config, [key for key, _ in ids])
    _require_todays_columns(config, state, ["client_id", *(f"ids.{key}" for key in keys)])
    fields = dict.fromkeys(["client_id", *(f"ids.{key}" for key in keys), tombstones.PREVIOUS_ID])
    search = ArchiveSearch(store, state, fields)
    search.links = expired_links(store, state, search.links.columns)
    search.add({*clients, *(value for _, value in ids)})
    _require_known_keys(store, {key for key, _ in ids if not search.links[f"ids.{key}"].count()})
    _require_current_clients(store, state, set(clients) - set(search.links["client_id"]))
    found = Identity(sorted(set(clients)), [], [], []) if everyone else _identify(search, keys, clients, ids)
    addresses = search.links.filter(pl.col("client_id").is_in(found.clients))["address"].drop_nulls().unique()
    person = Person(**vars(found), instants=[], addresses=sorted(addresses), clean=frozenset(search.clean))
    return replace(person, instants=_anonymous_instants(store, state, person, keys, ids))


def search_archive(
    store: Store, state: State, person: Person
) -> Iterator[tuple[Piece, pl.DataFrame, Verdict]]:
    """Each piece of the archive with its rows, and what forgetting the person would do to them."""
    judge = person.tombstones(state)
    for part, piece in archived_pieces(store, state, person.clean):
        rows = piece.read_numbered()
        yield piece, rows, judge.judge(piece, rows, is_undated=part == UNDATED)


def count_rows(store: Store, person: Person) -> tuple[int, int]:
    """How many rows `forget` would erase, and in how many of other people it would blank an id."""
    erased = blanked = 0
    for _, _, verdict in search_archive(store, store.state.read(), person):
        erased, blanked = erased + int(verdict.is_erased.sum()), blanked + verdict.blanked.height
    return erased, blanked


def forget(store: Store, person: Person, notify: Callable[[str], None]) -> None:
    """Erases the person from the archive and marks their days stale. A run then clears the tables."""
    with changing(store, notify) as state:
        if state.expired_days and (undeclared := make_plan(store, state).undeclared):
            raise UsageError(
                f"`{undeclared[0]}` is no longer in `tables`, so its expired days cannot be searched. "
                "Declare it again, or delete it with `usage-platform run --yes`."
            )
        state.is_erasing, state.erasing = True, person.add_tombstones(state)
        store.commit(state)
        finish_erasure(store, state, person.clean)


def _login_keys(config: Config, named: Collection[str]) -> dict[str, StitchingKey]:
    """The keys that tell people apart, the most telling first."""
    settings = {each.key: each for each in config.load.stitching}
    keys = {key: settings.get(key, StitchingKey(key=key)) for key in (*PERSONAL_KEYS, *settings, *named)}
    return {key: each for key, each in keys.items() if each.include or key in (USER_ID, *named)}


def _identify(
    search: ArchiveSearch, keys: dict[str, StitchingKey], clients: Collection[str], ids: Collection[Id]
) -> Identity:
    """Searches for more values until the answer rests on none that was not searched for."""
    limits = {key: settings.max_clients for key, settings in keys.items()}
    client = pl.when(is_usable_client_id(pl.col("client_id"))).then("client_id")
    while True:
        trial = IdentitySearch(search.links.select(client, *_usable_ids(keys, ids)).unique(), limits)
        try:
            found = trial.find(clients, ids)
            if trial.looked_up <= search.searched:
                return found
        except UsageError:
            if trial.looked_up <= search.searched:
                raise
        search.add(trial.looked_up - search.searched)


def _usable_ids(keys: dict[str, StitchingKey], named: Collection[Id]) -> list[pl.Expr]:
    """Each key's value, but for placeholders and values that fail its `regexp`."""

    def usable(key: str, regexp: str | None) -> pl.Expr:
        value = pl.col(f"ids.{key}")
        is_named = value.is_in([each for name, each in named if name == key])
        return (
            pl.when(~is_placeholder(value), value.str.contains(regexp or "") | is_named)
            .then(value)
            .alias(key)
        )

    return [
        *(usable(key, each.regexp) for key, each in keys.items() if key != "previous_id"),
        usable("previous_id", None),
    ]


def _anonymous_instants(
    store: Store, state: State, person: Person, keys: dict[str, StitchingKey], named: Collection[Id]
) -> list[str]:
    """The anonymous hits of the sessions on shared clients that have the person's login and no other."""
    if not person.shared_clients:
        return []
    judge = person.tombstones(state)
    has_login = pl.any_horizontal(
        pl.col(key).is_not_null()
        & ~pl.col(key).is_in([each for name, each in person.shared_ids if name == key])
        for key in keys
    )
    found = []
    for _, piece in archived_pieces(store, state, person.clean):
        hits = piece.hits(state.key).filter(
            pl.col("client_id").is_in(person.shared_clients), ~pl.col("is_passive")
        )
        ids = with_fields(hits, [tombstones.PREVIOUS_ID, *(f"ids.{key}" for key in keys)]).select(
            _usable_ids(keys, named)
        )
        found.append(
            hits.select(pl.col("client_id") + "", "tstamp").with_columns(
                is_theirs=judge.are_forgotten(hits), has_login=ids.select(has_login).to_series()
            )
        )
    if not found:
        return []
    timeout = pl.duration(microseconds=round(store.config.sessions.timeout_minutes * 60e6))
    opens = (pl.col("tstamp").diff() >= timeout) | (pl.col("client_id") != pl.col("client_id").shift())
    is_theirs, is_others = pl.col("is_theirs"), pl.col("has_login") & ~pl.col("is_theirs")
    hits = pl.concat(found).drop_nulls("tstamp").sort("client_id", "tstamp")
    anonymous = hits.with_columns(session=opens.fill_null(True).cum_sum()).filter(
        (is_theirs.any() & ~is_others.any()).over("session"), ~is_theirs
    )
    return anonymous.select(tombstones.INSTANT_OF_HIT).to_series().unique().sort().to_list()


def _refuse_placeholders(clients: Collection[str], ids: Collection[Id]) -> None:
    unusable = [
        *(client for client in clients if not pl.select(is_usable_client_id(pl.lit(client))).item()),
        *(value for _, value in ids if pl.select(is_placeholder(pl.lit(value))).item()),
    ]
    if unusable:
        raise UsageError(f'"{unusable[0]}" is a placeholder that names nobody. Give a real id.')


def _require_todays_columns(config: Config, state: State, fields: Collection[str]) -> None:
    """Refuses a delivery from before a column was named as an id, which the search would miss."""
    for delivery in state.deliveries.values():
        today = source_for(config, delivery)
        is_outdated = any(today.columns.get(name) != delivery.source.columns.get(name) for name in fields)
        if is_outdated and delivery.parts and delivery.unfit_settings != source_settings(today):
            since = min(delivery.days, default="today")
            raise UsageError(
                f"{delivery.name} was taken in under other source.columns, so its ids could be missed. "
                f"Run `usage-platform redo {since}`, then try again."
            )


def _require_known_keys(store: Store, without_values: set[str]) -> None:
    """Refuses a mistyped key, which would pass for a person without hits."""
    load = store.config.load
    if unknown := without_values - {*load.ids, *(each.key for each in load.stitching)}:
        fields = flatten(store.tables.scan("trash")).collect_schema().names()
        known = [name.removeprefix("ids.") for name in fields if name.startswith("ids.")]
        if unknown := unknown - set(known):
            raise UsageError(f"No hit has ids.{min(unknown)}. The keys are: {', '.join(known) or 'none'}.")


def _require_current_clients(store: Store, state: State, without_hits: set[str]) -> None:
    """Refuses a client that the tables have and the archive, as it is read today, has not."""
    if without_hits and (outdated := days_under_other_settings(store.catalog, state)):
        profiles = store.tables.scan("profiles", columns=["client_id"])
        if profiles.filter(pl.col("client_id").is_in(list(without_hits))).head(1).collect().height:
            raise UsageError(
                "That client is in days that were built under earlier source settings, and today's read "
                f"another client_id from its rows. Run `usage-platform redo {outdated[0]}`, and name that."
            )

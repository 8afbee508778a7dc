"""Finds and erases people on expired days, whose tables cannot be rebuilt and are edited instead."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date

import polars as pl

from usage_platform.core.days import DAY, days_between
from usage_platform.core.hit import flatten
from usage_platform.deliveries.mentions import Mentions, is_telling
from usage_platform.deliveries.tombstones import PREVIOUS_ID, USER_ID, tombstone
from usage_platform.pipeline.recount import recount_retention
from usage_platform.store import Store
from usage_platform.store.files import ALL_SAMPLES, part_name, write_file
from usage_platform.store.state import State
from usage_platform.tables.clients_last_seen import count_active
from usage_platform.tables.table import ALL_DAYS, Table

# Of a table, in memory at once.
_BATCH_ROWS = 2_000_000
# Blanking a part of one of these would break the tables' keys.
_KEYS = ("client_id", "session_id", "profile_id", "group_id")
_IDENTITY_TABLES = ("id_links", "profiles")


def expired_links(store: Store, state: State, fields: Collection[str]) -> pl.DataFrame:
    """The clients of the expired days, and their ids, as the hits' `fields` would have had them.

    The tables do not say which ids stood on one hit. An id is put beside a `user_id` where every client
    with it has that login and they have no other in common, so following it reaches nobody else.
    """
    empty = pl.DataFrame(schema=dict.fromkeys(fields, pl.String))
    if not state.expired_days:
        return empty
    clients, ids, aliases = _known_ids(store, state)
    logins = ids.filter(field=USER_ID).select("client_id", pl.col("value").alias(USER_ID))
    others = ids.filter(pl.col("field").is_in(list(fields)), pl.col("field") != USER_ID)
    owners = (
        others.with_columns(clients=pl.len().over("field", "value"))
        .join(logins, on="client_id")
        .filter(pl.len().over("field", "value", USER_ID) == pl.col("clients"))
        .unique(["field", "value", USER_ID])
        .filter(pl.len().over("field", "value") == 1)
    )
    others = others.join(owners.select("field", "value", USER_ID), on=["field", "value"], how="left")
    by_field = (
        rows.select("client_id", USER_ID, pl.col("value").alias(field))
        for (field,), rows in others.partition_by("field", as_dict=True).items()
    )
    return pl.concat([empty, clients, logins, aliases, *by_field], how="diagonal").select(empty.columns)


def erase_from_expired_days(store: Store, state: State) -> None:
    """Takes forgotten people out of the expired days' tables. Needs the lock, and is safe to repeat."""
    if not state.expired_days:
        return
    forgotten = _Forgotten(store, state)
    for table in store.catalog.daily:
        days = [day for day in state.expired_days if table.name in state.days[day].rows]
        for batch in _batches(state, table, days):
            cleaned = {}
            for day in forgotten.suspect_days(table, batch):
                rows = flatten(store.tables.scan(table.name, [day])).collect()
                if not (left := forgotten.removed_from(table, rows)).equals(rows):
                    cleaned[day] = left
            if cleaned:
                _note_consequences(store, state, table, list(cleaned))
                replace_days(store, state, table, cleaned)
    # Other people's rows of later days can name the person's client as their profile or group.
    later = sorted(
        day for day, record in state.days.items() if day >= state.expiry.before and not record.is_stale
    )
    for table in map(store.catalog.__getitem__, _IDENTITY_TABLES):
        if any(forgotten.name_others(table, batch) for batch in _batches(state, table, later)):
            state.mark_stale(state.expiry.before)
    if state.expiry.to_recount:
        recounted = recount_retention(store, state, sorted(state.expiry.to_recount))
        replace_days(store, state, store.catalog["retention"], recounted)
        state.expiry.to_recount = set()


def replace_days(store: Store, state: State, table: Table, days: Mapping[date, pl.DataFrame]) -> None:
    """Publishes expired days of a table. Their records come first, so a crash leaves none unaccounted for."""
    if not days:
        return
    folders = {day: store.root / "staging" / "expired" / table.name / str(day) for day in days}
    for day, rows in days.items():
        write_file(rows, folders[day] / part_name(ALL_SAMPLES))
        record = state.days[day]
        record.rows[table.name] = rows.height
        record.seals.pop(table.name, None)
        if table.name == "clients_last_seen":
            record.counts |= count_active(rows)
    store.commit(state)
    store.tables.publish(table.name, folders)
    for day, seal in store.tables.seals(table.name, folders).items():
        state.days[day].seals[table.name] = seal


class _Forgotten:
    """The forgotten clients and ids: those being erased, or else all that the expired days have."""

    def __init__(self, store: Store, state: State) -> None:
        self._store, self._state = store, state
        candidates = set(state.erasing)
        if not candidates:
            clients, ids, aliases = _known_ids(store, state)
            candidates = {*clients["client_id"], *ids["value"], *aliases[PREVIOUS_ID], *aliases[USER_ID]}
            # A backup may have brought back one table and not the others.
            for table in store.catalog.daily:
                if "client_id" in table.columns and not table.expires:
                    rows = store.tables.scan(table.name, state.expired_days, ["client_id"])
                    candidates.update(rows.drop_nulls().unique().collect().to_series())
        fields = {each.partition(" ")[0] for each in state.forgotten}
        self._ids = {
            field: [value for value in candidates if tombstone(state, field, value) in state.forgotten]
            for field in fields
            if field == "client_id" or field.startswith("ids.")
        }
        self._clients = self._ids.pop("client_id", [])
        values = {*self._clients, *(value for each in self._ids.values() for value in each)}
        self._anywhere, self._telling = Mentions(values), Mentions([*filter(is_telling, values)])

    def suspect_days(self, table: Table, days: Sequence[date]) -> list[date]:
        """The days on which some text holds one of the ids, if only by chance."""
        rows = flatten(self._store.tables.scan(table.name, days))
        found = rows.select(str(table.day_column), *_text_columns(rows.collect_schema())).collect()
        return found.to_series().filter(self._anywhere.may_be_in(found)).unique().sort().to_list()

    def name_others(self, table: Table, days: Sequence[date]) -> bool:
        """Whether one of the clients is the profile or group of another client."""
        column = "profile_id" if "profile_id" in table.columns else "group_id"
        rows = self._store.tables.scan(table.name, days, ["client_id", column])
        named = rows.filter(pl.col(column).is_in(self._clients), ~pl.col("client_id").is_in(self._clients))
        return named.head(1).collect().height > 0

    def removed_from(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        texts = _text_columns(rows.schema)
        if owner := next((name for name in ("client_id", "profile_id") if name in texts), None):
            rows = rows.remove(pl.col(owner).is_in(self._clients))
        if table.name == "id_links":
            rows = self._without_links(rows)
        if owner == "client_id" and "profile_id" in texts:
            # Whoever joined these clients is gone.
            is_orphan = pl.col("profile_id").is_in(self._clients)
            rows = rows.with_columns(profile_id=pl.when(is_orphan).then("client_id").otherwise("profile_id"))
        rows = rows.with_columns(self._without_ids(rows.schema))
        return self._blanked(table, rows, [name for name in texts if name not in _KEYS])

    def _without_links(self, links: pl.DataFrame) -> pl.DataFrame:
        is_theirs = pl.any_horizontal(
            False,
            *(
                (pl.col("key") == field.removeprefix("ids.")) & pl.col("value").is_in(values)
                for field, values in self._ids.items()
            ),
        )
        # A group's id is only a label, which its members must go on sharing.
        gone = (*self._clients, *self._ids.get(USER_ID, ()))
        labels = {each: f"forgotten-{self._state.pseudonym(each)}" for each in gone}
        return links.remove(is_theirs).with_columns(pl.col("group_id").replace(labels))

    def _without_ids(self, schema: pl.Schema) -> Iterator[pl.Expr]:
        """Empties the columns that are known to hold ids, however plain the id."""
        sources = self._store.config.dimensions
        for name in _text_columns(schema):
            if values := self._ids.get(sources.get(name.removeprefix("_own_"), name)):
                yield (
                    pl.col(name).list.filter(~pl.element().is_in(values))
                    if schema[name] == pl.List
                    else pl.when(~pl.col(name).is_in(values)).then(name)
                )

    def _blanked(self, table: Table, rows: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        is_mentioned = self._telling.in_rows(rows.select(columns)) if columns else pl.Series([False])
        if not is_mentioned.any():
            return rows
        blanked = self._telling.blank_values(rows.filter(is_mentioned).select(columns), {})
        emptied = (
            pl.col(name).replace("", None)
            for name in columns
            if rows.schema[name] == pl.String and name in table.columns and table.columns[name].is_nullable
        )
        return pl.concat(
            [
                rows.filter(~is_mentioned),
                rows.filter(is_mentioned).with_columns(blanked.with_columns(emptied)),
            ]
        )


def _known_ids(store: Store, state: State) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The expired days' clients, their ids as `client_id`, `field` and `value`, and the aliases."""
    profiles = flatten(store.tables.scan("profiles", state.expired_days))
    links = store.tables.scan("id_links", state.expired_days)
    # Days of store format 1 lack the column.
    is_alias = pl.col("is_alias").fill_null(False) if "is_alias" in links.collect_schema() else pl.lit(False)
    listed = (
        profiles.select("client_id", field=pl.lit(name), value=name).explode("value")
        for name in profiles.collect_schema()
        if name.startswith("ids.")
    )
    linked = links.filter(~is_alias).select("client_id", field="ids." + pl.col("key"), value="value")
    aliases = links.filter(is_alias).select(
        pl.col("client_id").alias(PREVIOUS_ID), pl.col("value").alias(USER_ID)
    )
    return (
        profiles.select("client_id").unique().collect(),
        pl.concat([linked, *listed]).drop_nulls().unique().collect(),
        aliases.unique().collect(),
    )


def _note_consequences(store: Store, state: State, table: Table, days: list[date]) -> None:
    """Marks what was computed from these days: later days as stale, and expired cohorts for a recount."""
    catalog, before = store.catalog, state.expiry.before
    state.expiry.is_edited = True
    # What a built-in table looks up in all earlier days, it looks up for the same client.
    readers = [
        step
        for step in (*catalog.day_pass, *catalog.followers)
        if step.looks_back.get(table.name) != ALL_DAYS or step.name in catalog.user_tables
    ]
    if (before - days[-1]).days <= catalog.look_back(table.name, readers):
        state.mark_stale(before)
    if table.name == "clients_daily":
        last = days[-1] + DAY * catalog.look_back(table.name, catalog.day_pass)
        state.expiry.to_recount |= set(days_between(days[0], min(last, before - DAY)))


def _batches(state: State, table: Table, days: Sequence[date]) -> Iterator[list[date]]:
    batch: list[date] = []
    rows = 0
    for day in days:
        batch.append(day)
        if (rows := rows + state.days[day].rows.get(table.name, 0)) >= _BATCH_ROWS:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch


def _text_columns(schema: pl.Schema) -> list[str]:
    return [name for name, dtype in schema.items() if dtype in (pl.String, pl.List(pl.String))]

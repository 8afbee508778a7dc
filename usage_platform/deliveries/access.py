"""`person`: what the store holds of one person, for an access request."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from usage_platform import sources
from usage_platform.core.hit import flatten, with_fields
from usage_platform.deliveries.forgetting import Person, search_archive
from usage_platform.sources.reading import ROW
from usage_platform.store import Store
from usage_platform.store.members import origins


def derived_rows(store: Store, person: Person) -> dict[str, pl.DataFrame]:
    """The person's rows of each table, flat. Of a shared client, only their own hits and sessions."""
    judge, found = person.tombstones(store.state.read()), {}
    is_own = pl.col("client_id").is_in(person.clients)
    is_near = pl.any_horizontal(
        is_own,
        pl.col("client_id").is_in(person.shared_clients),
        *(pl.col(f"ids.{key}") == value for key, value in person.ids),
    )
    for name in ("hits_all", "trash"):
        hits = with_fields(flatten(store.tables.scan(name)), (f"ids.{key}" for key, _ in person.ids))
        near = hits.filter(is_near).collect()
        found[store.catalog[name].name] = near.filter(judge.are_forgotten(near)).sort("tstamp")
    sessions = found["hits"].group_by(session_id="session.id").agg(hits=pl.len().cast(pl.Int64))
    for table in store.catalog.assets:
        if table.name not in (*found, "raw_hits") and "client_id" in table.columns:
            rows = flatten(store.tables.scan(table.name))
            own = rows.filter(is_own)
            if table.name == "sessions":
                shared = rows.filter(~is_own).join(sessions.lazy(), on=["session_id", "hits"], how="semi")
                own = pl.concat([own, shared])
            found[table.name] = own.collect()
    return {name: _without_others(store, person, name, rows) for name, rows in found.items()}


def _without_others(store: Store, person: Person, table: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Blanks what others have left in the person's rows: a profile's name, a shared client's dimensions."""
    if "profile_id" in rows:
        is_known = pl.col("profile_id").is_in([*person.clients, *person.shared_clients])
        rows = rows.with_columns(pl.when(is_known).then("profile_id"))
    held = [name for name in store.config.dimensions if name in rows and table == "sessions"]
    return rows.with_columns(pl.when(pl.col("client_id").is_in(person.clients)).then(name) for name in held)


def export(store: Store, person: Person, tables: dict[str, pl.DataFrame]) -> dict[str, Any]:
    """Everything that `forget` would erase, as JSON: the rows as they were delivered, and `tables`."""
    return {
        "clients": person.clients,
        "shared_clients": person.shared_clients,
        "ids": [{"key": key, "value": value} for key, value in person.ids],
        "delivered": list(_delivered_rows(store, person)),
        "tables": {name: _as_objects(rows) for name, rows in tables.items()},
    }


def _delivered_rows(store: Store, person: Person) -> Iterator[dict[str, Any]]:
    state = store.state.read()
    for piece, rows, verdict in search_archive(store, state, person):
        if (theirs := rows.filter(verdict.is_erased)).height:
            places = origins(state.deliveries[piece.delivery], theirs[ROW])
            yield from places.with_columns(sources.explain(theirs, piece.reading)["text"]).to_dicts()


def _as_objects(rows: pl.DataFrame) -> list[dict[str, Any]]:
    """Without nulls: the name of a column that only others fill may be someone's id."""
    objects = json.loads(rows.write_json())
    return [{name: value for name, value in each.items() if value is not None} for each in objects]

"""Computes, checks and stages a stretch of days in one pass, a day at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl
from upath import UPath

from usage_platform.config import Config
from usage_platform.core.days import DAY
from usage_platform.core.errors import AuditError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.pipeline import engine, overlap
from usage_platform.pipeline.clients import SESSIONS_SO_FAR, ClientsOfDay, Recipe
from usage_platform.pipeline.desk import MEMORY_ROWS, Desk, Files
from usage_platform.pipeline.plan import Plan, source_settings, table_settings
from usage_platform.pipeline.raw import pieces_of, read_day
from usage_platform.pipeline.stager import Stager
from usage_platform.store import Store
from usage_platform.store.archive import Piece
from usage_platform.store.day_records import DayRecord
from usage_platform.store.state import State
from usage_platform.store.tables import DAILY_TABLES
from usage_platform.tables import bits28, id_links, profiles, retention
from usage_platform.tables.clients_daily import CLIENTS_DAILY
from usage_platform.tables.id_links import ID_LINKS
from usage_platform.tables.ordering import detached
from usage_platform.tables.profiles import PROFILES
from usage_platform.tables.retention import RETENTION
from usage_platform.tables.user_history import USER_HISTORY

ROWS_ARE_CONSERVED = "every row delivered is in hits or trash"
DAU_MATCHES = "DAU equals the rows of clients_daily"


@dataclass
class Staged:
    """Checked days that wait to be published."""

    # By table and day. `sessions` also has the day before the stretch.
    folders: dict[str, dict[date, UPath]] = field(default_factory=dict)
    records: dict[date, DayRecord] = field(default_factory=dict)
    # The links of these days whose value or client is over its stitching limit.
    over_limit: list[pl.DataFrame] = field(default_factory=list)


def stage(
    store: Store, state: State, plan: Plan, days: Sequence[date], run_id: str, on_day: Callable[[date], None]
) -> Staged:
    """`days` are consecutive, and every day before them is fresh."""
    config, staged = store.config, Staged()
    folder = store.root / "staging" / run_id
    # The largest frame is a day's hits, or the 28 days' clients, which take about half as much a row.
    active = state.days[days[0] - DAY].rows["clients_last_seen"] if days[0] > plan.days[0] else 0
    shards = engine.choose_shards(config.engine, max(*map(plan.rows, days), active // 2))
    is_sharded = len(shards) > 1 or config.engine.type == "dask"
    usage_since = _usage_since(config, state, days[0])
    recipe = Recipe(
        config, run_id, plan.days[0], days[-1], usage_since, store.tables.copies_raw_hits, is_sharded
    )
    files = _earlier_files(store, recipe, days[0])
    rows: Counter[tuple[str, date]] = Counter()
    counts: dict[date, Counter[str]] = {}

    with Stager(config) as stager, engine.connect(config.engine) as mapper:
        desk = Desk(config, folder, files, stager)
        if len(days) > 2:
            _preload(desk, state, files)

        def pieces(day: date) -> list[Piece]:
            return pieces_of(store, state, day, plan.inputs.get(day, {}))

        def read(day: date) -> pl.DataFrame:
            return read_day(pieces(day), day, state.key)

        def conclude(day: date, clients: ClientsOfDay) -> None:
            staged.over_limit.append(_across_clients(day, clients, desk, recipe))
            counts[day] = clients.counts

        if is_sharded:
            for day in days:
                task = engine.ShardedDay(recipe, day, pieces(day), state.key, shards, folder, files)
                clients, written, shard_rows = task.run(mapper)
                rows.update(shard_rows)
                for table, table_days in written.items():
                    files.setdefault(table, {}).update(table_days)
                conclude(day, clients)
                on_day(day)
        else:
            for day in overlap.run_days(recipe, desk, days, read, conclude, active):
                on_day(day)
    rows.update(desk.rows)

    for table, day in rows:
        if table in DAILY_TABLES and (table != "raw_hits" or store.tables.copies_raw_hits):
            staged.folders.setdefault(table, {})[day] = folder / table / str(day)
    for day in days:
        inputs = plan.inputs.get(day, {})
        staged.records[day] = DayRecord(
            run_id=run_id,
            inputs=inputs,
            settings=table_settings(config),
            source_settings=sorted({source_settings(state.deliveries[key].source) for key in inputs}),
            usage=_usage_fingerprints(config),
            dimensions=list(config.clients.dimensions),
            rows={table: rows[table, day] for table in DAILY_TABLES},
            counts=dict(counts[day]),
        )
        _reconcile(day, staged.records[day])
    return staged


def _across_clients(day: date, clients: ClientsOfDay, desk: Desk, recipe: Recipe) -> pl.DataFrame:
    """Stages the tables that no shard can compute alone, and returns the links over a limit."""
    config, earlier = recipe.config, recipe.before(day)
    links, stitched = id_links.stitch(day, clients.ids, desk.scan(ID_LINKS, earlier), config.stitching_keys)
    changes = profiles.changes(
        day, clients.newcomers, clients.ids, stitched, desk.scan(PROFILES, earlier), config
    )
    links, changes = detached(links), detached(changes)
    for table, frame in ((ID_LINKS, links), (PROFILES, changes)):
        desk.put(table, day, frame)
        desk.remember(table, day, frame)
    desk.put(RETENTION, day, RETENTION.conform(retention.report(day, clients.tally, config), config))
    return id_links.over_limit(links.lazy()).collect()


def _reconcile(day: date, record: DayRecord) -> None:
    delivered, hits, trash = sum(record.inputs.values()), record.rows["hits"], record.rows["trash"]
    if delivered != hits + trash:
        figures = {"delivered": str(delivered), "hits": str(hits), "trash": str(trash)}
        raise AuditError("hits", day, ROWS_ARE_CONSERVED, [figures])
    if record.counts["dau"] != record.rows["clients_daily"]:
        figures = {"dau": str(record.counts["dau"]), "clients_daily": str(record.rows["clients_daily"])}
        raise AuditError("clients_last_seen", day, DAU_MATCHES, [figures])


def _earlier_files(store: Store, recipe: Recipe, start: date) -> Files:
    previous, history = recipe.before(start, 1), recipe.before(start)
    window = recipe.before(start, max(retention.window_days(recipe.config), bits28.DAYS))
    needed = {
        "user_history": history,
        "id_links": history,
        "profiles": history,
        "clients_daily": window,
        "clients_last_seen": previous,
        "open_sessions": previous,
        "sessions": previous,
    }
    files = {table: store.tables.files(table, days) if days else {} for table, days in needed.items()}
    files[SESSIONS_SO_FAR.name] = files.pop("sessions")
    return files


def _preload(desk: Desk, state: State, files: Files) -> None:
    for table in (USER_HISTORY, ID_LINKS, PROFILES, CLIENTS_DAILY):
        days = sorted(files[table.name])
        if days and sum(state.days[day].rows[table.name] for day in days) <= MEMORY_ROWS:
            desk.preload(table, days)


def _usage_fingerprints(config: Config) -> dict[str, str]:
    return {name: fingerprint(condition) for name, condition in config.clients.usage.items()}


def _usage_since(config: Config, state: State, start: date) -> dict[str, date]:
    since = {}
    for name, condition in _usage_fingerprints(config).items():
        without = [
            day for day, record in state.days.items() if day < start and record.usage.get(name) != condition
        ]
        since[name] = max(without) + DAY * bits28.DAYS if without else date.min
    return since

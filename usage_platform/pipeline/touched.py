"""Finds the clients that the changed days touch, and how far correcting them beats rebuilding the days."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from usage_platform.core import rare
from usage_platform.core.days import DAY
from usage_platform.core.hit import FIELDS
from usage_platform.pipeline import records, shards
from usage_platform.pipeline.plan import Plan
from usage_platform.pipeline.raw import combine, pieces_of, read_day, read_piece
from usage_platform.store import Store
from usage_platform.store.files import read_file, scan_files
from usage_platform.store.patches import CLIENT, is_among
from usage_platform.store.state import State
from usage_platform.tables import id_links
from usage_platform.tables.hit_filter import DUPLICATE
from usage_platform.tables.ordering import DELIVERY, detached

# With so many clients for each of a day's hits, a correction costs as much as a rebuild.
_CLIENTS_PER_HIT = 0.01
# Fewer are few on a day of any size, unless they are half of the store's.
_FEW_CLIENTS = 20
# So many reach into every file of a day.
_SCATTERED_CLIENTS = 100
# Past this, a day that has grown or shrunk by half is not read to see whom that touches.
_MANY_ROWS = 10_000
# In rebuilt days: the second start that a rebuild needs when it follows a correction.
_RESTART_COST = 0.5
# With more ids and properties than these, fewer clients fit in memory.
_USUAL_FIELDS = 100


@dataclass(frozen=True)
class Change:
    """How a day's rows of the archive differ from those that it was built from."""

    clients: pl.Series
    # The clients' rows as they are now, or with `is_addition` just those that they have gained.
    rows: pl.DataFrame
    is_addition: bool


@dataclass(frozen=True)
class Scope:
    """What a correction covers."""

    # The first of the stale days. Any others are rebuilt after it.
    days: list[date]
    changes: dict[date, Change]
    # Those of the changes, and all that stitching could connect with them.
    clients: pl.Series


def relative_cost(clients: int, hits_per_day: int, known_clients: int) -> float:
    """What it costs to correct so many clients on a day, where rebuilding the day costs 1."""
    most = max(hits_per_day * _CLIENTS_PER_HIT, min(_FEW_CLIENTS, known_clients / 2))
    if clients >= most:
        return float("inf")
    return 0.2 + 0.55 * min(clients / _SCATTERED_CLIENTS, 1) + 0.2 * clients / most


def find_scope(store: Store, state: State, plan: Plan) -> Scope | None:
    """The cheapest correction of the first stale days. None if rebuilding them all is cheaper."""
    days = _correctable_days(store, state, plan)
    if not days:
        return None
    # A correction holds its clients' hits with a column for every field.
    fields = len(records.known_fields(state, list(state.days))[1])
    hits_per_day = round(max(map(plan.rows, days)) / max(fields / _USUAL_FIELDS, 1))
    known = sum(record.rows.get("profiles", 0) for record in state.days.values())

    def cost(length: int, clients: int) -> float:
        rebuilt = len(plan.stale) - length
        return length * relative_cost(clients, hits_per_day, known) + rebuilt + _RESTART_COST * bool(rebuilt)

    changed = [day for day in days if state.days[day].differs_from(plan.inputs.get(day, {}))]
    changes: dict[date, Change] = {}
    touched = pl.Series("client_id", [], pl.String)
    length, lowest = 0, float(len(plan.stale))
    for day, following in zip(changed, [*changed[1:], days[-1] + DAY], strict=True):
        if cost(len(days), len(touched)) >= lowest or not (change := _find_change(store, state, plan, day)):
            break
        changes[day], touched = change, pl.concat([touched, change.clients]).unique()
        if (total := cost((following - days[0]).days, len(touched))) < lowest:
            length, lowest = (following - days[0]).days, total
    if not length:
        return None

    days = days[:length]
    changes = {day: change for day, change in changes.items() if day <= days[-1]}
    for clients in _linked(store, plan, days[-1], list(changes.values())):
        if cost(length, len(clients)) >= len(plan.stale):
            return None
    return Scope(days, changes, clients)


def as_delivered(stored: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Rows of `hits` and `trash` as the archive gave them, in deliveries that keep the same duplicates."""
    rows = pl.concat(stored, how="diagonal")
    is_duplicate = pl.col("system.status") == DUPLICATE
    return rows.with_columns(revenue="original_revenue").select(
        "submission_date",
        *FIELDS,
        *sorted(rare.filled_fields(rows)),
        (is_duplicate.cum_sum() * is_duplicate).cast(pl.Int64).alias(DELIVERY),
    )


def as_changed(before: pl.DataFrame, change: Change) -> pl.DataFrame:
    """Applies a change to some clients' rows from `as_delivered`."""
    kept = before if change.is_addition else before.filter(~is_among(change.clients))
    new = rare.spread(change.rows).with_columns(
        (_delivery_of(change.rows) + before.height + 1).alias(DELIVERY)
    )
    rows = pl.concat([kept, new], how="diagonal", rechunk=True)
    return rows.select("submission_date", *FIELDS, *sorted(rare.filled_fields(rows)), DELIVERY)


def _delivery_of(rows: pl.DataFrame) -> pl.Expr:
    return pl.col(DELIVERY) if DELIVERY in rows.columns else pl.lit(0, pl.Int64)


def _correctable_days(store: Store, state: State, plan: Plan) -> list[date]:
    """Those of `plan.sound` that today's rules and settings built, if the day before is as open to change."""
    if not plan.sound or plan.outdated or plan.retired or not store.catalog.is_correctable:
        return []
    outdated = records.days_built_otherwise(store.catalog, state) | plan.expired.keys()
    first = min((day for day in outdated if day >= plan.sound[0] - DAY), default=date.max)
    return [day for day in plan.sound if day < first]


def _find_change(store: Store, state: State, plan: Plan, day: date) -> Change | None:
    """None if only a rebuild can follow the change."""
    record, now = state.days[day], plan.inputs.get(day, {})
    built = sum(record.inputs.values())
    if abs(plan.rows(day) - built) > max(min(built / 2, shards.SHARD_ROWS), _MANY_ROWS):
        return None
    if not record.is_rewritten and record.inputs.items() <= now.items():
        added = now.keys() - record.inputs.keys()
        # The tables do not tell which file a row is from, and equal rows of one file all count.
        if {*map(state.lineage_of, added)}.isdisjoint(map(state.lineage_of, record.inputs)):
            rows = read_day(pieces_of(store, state, day, added), day, state.key)
            return Change(rows.select(CLIENT.unique()).to_series(), rows, is_addition=True)
    return _compare(store, state, plan, day)


def _compare(store: Store, state: State, plan: Plan, day: date) -> Change | None:
    """Holds all the day's rows in the archive against those in `hits` and `trash`."""
    pieces = pieces_of(store, state, day, plan.inputs.get(day, {}))

    def read() -> Iterator[tuple[str, pl.DataFrame]]:
        return ((piece.lineage, read_piece(piece, day, state.key)) for piece in pieces)

    held = list(read()) if shards.weighed_rows(store, state, plan, day) <= shards.SHARD_ROWS else None
    fields: set[str] = set()
    sides, lineages = [], {piece.lineage: number for number, piece in enumerate(pieces)}
    for lineage, frame in held or read():
        # A copy whose original lies in another piece goes unmarked, which only adds its client.
        rows = combine([(lineage, frame)])
        fields |= rare.filled_fields(rows)
        file = _delivery_of(rows) * len(pieces) + lineages[lineage]
        sides.append(_contents(rows, gained=pl.lit(1), counts=pl.lit(0), file=file))
    lasting = store.catalog.hit_fields.difference(state.days[day].new_fields or ())
    for table in ("hits_all", "trash"):
        for path in store.tables.files(table, [day]).get(day, ()):
            rows = read_file(path)
            if not (fields | lasting).issuperset(rare.filled_fields(rows)):
                # A column goes from every file of the day, and its name may be a forgotten id.
                return None
            counts = pl.col("system.status") != DUPLICATE
            sides.append(_contents(rows, gained=pl.lit(-1), counts=counts, file=pl.lit(None)))

    clients = _differing(pl.concat(sides)) if sides else pl.Series("client_id", [], pl.String)
    now = combine([(lineage, rows.filter(is_among(clients))) for lineage, rows in held or read()])
    return Change(clients, detached(now), is_addition=False)


def _contents(rows: pl.DataFrame, **marks: pl.Expr) -> pl.DataFrame:
    """Each row's client, and a hash of its `content` that columns without a value do not change."""
    content = rare.hash_contents(rows, FIELDS.keys() - {"revenue"})
    marked = rows.select(
        CLIENT,
        *(mark.cast(pl.Int64).alias(name) for name, mark in marks.items()),
        has_no_id=pl.col("hit_id").is_null(),
    )
    return detached(marked).with_columns(content=content)


def _differing(rows: pl.DataFrame) -> pl.Series:
    """The clients that have gained or lost a row, or of whose equal rows another number now counts."""
    sums = rows.group_by("content").agg(pl.sum("gained"), pl.len())
    differing = [sums.filter(pl.col("gained") != 0)["content"]]
    repeated = rows.filter(
        "has_no_id", pl.col("content").is_in(sums.filter(pl.col("len") > 2)["content"].implode())
    )
    differing.append(
        repeated.group_by("content", "file")
        .agg(pl.sum("gained", "counts"))
        .group_by("content")
        .agg(pl.max("gained"), pl.sum("counts"))
        .filter(pl.col("gained") != pl.col("counts"))["content"]
    )
    return rows.filter(pl.col("content").is_in(pl.concat(differing).implode()))["client_id"].unique()


def _linked(store: Store, plan: Plan, last_day: date, changes: Sequence[Change]) -> Iterator[pl.Series]:
    """Ever wider circles of clients around the changes' own. The last is connected with no other client."""
    clients = pl.concat(change.clients for change in changes)
    days = [day for day in plan.days if day <= last_day]
    files = [file for each in store.tables.files("id_links", days).values() for file in each]
    links = pl.DataFrame(schema={"client_id": pl.String, "value": pl.String})
    links = scan_files(files, links.schema).collect() if files else links
    return id_links.connected(clients, [change.rows for change in changes], links, store.config)

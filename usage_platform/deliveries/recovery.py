"""Recovers lost archive rows from `hits`, `trash` and `rejected`, which may hold their last copy."""

import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict
from datetime import UTC, date, datetime

import polars as pl

from usage_platform.core import rare
from usage_platform.core.hit import FIELDS, RARE, with_fields
from usage_platform.deliveries.erasure import erase
from usage_platform.deliveries.matching import keys_of_hits, keys_of_piece, recurring
from usage_platform.deliveries.rejections import rejected_rows
from usage_platform.deliveries.rewriting import all_pieces, select_rows, write_parts
from usage_platform.sources.reading import FAULT, MALFORMED, ROW, UNDATED, VERSION, Reading
from usage_platform.store import Store
from usage_platform.store.files import count_rows, read_file, rows_at_once, scan_files
from usage_platform.store.manifest import Delivery
from usage_platform.store.members import file_names
from usage_platform.store.state import State
from usage_platform.tables.hit_filter import DUPLICATE

_NO_FILE = "recovered"


def take_out(delivery: Delivery, names: Iterable[str]) -> dict[str, int]:
    """Counts parts of a delivery as lost, and returns how many rows each had."""
    parts = {name: delivery.parts.pop(name) for name in names}
    delivery.is_incomplete = True
    delivery.lost += sum(part.rows for part in parts.values())
    delivery.lost_files = [
        *delivery.lost_files,
        *(f"{part.folder}/{name}.parquet" for name, part in parts.items()),
    ]
    return {name: part.rows for name, part in parts.items()}


def recover(
    store: Store, state: State, lost: Mapping[str, Mapping[str, int]], orphans: Iterable[date]
) -> None:
    """Archives what the tables hold of the rows that deliveries have `lost`, which are counted by part.

    `orphans` are days whose tables no delivery accounts for.
    """
    owners: dict[str, dict[str, int]] = {str(day): {} for day in orphans}
    for key, parts in lost.items():
        for name, rows in parts.items():
            owners.setdefault(name, {})[key] = rows
    for name in sorted(owners.keys() - {UNDATED}):
        for file in _as_files(_only_in_tables(store, state, date.fromisoformat(name))):
            _archive(store, state, name, file, owners[name])
    rejected = _only_in_rejected(store, state)
    for key in lost:
        is_theirs = pl.col("file").is_in(file_names(state.deliveries[key]))
        if rows := min(state.deliveries[key].lost, rejected.filter(is_theirs).height):
            found = rejected.filter(is_theirs).head(rows)
            rejected = rejected.join(found, on=["file", ROW], how="anti")
            _archive(store, state, UNDATED, found.drop("file"), {key: rows})


def drop_recovered(
    store: Store, state: State, key: str, restored: Collection[str], parts: Collection[str] = ()
) -> None:
    """Deletes the recovered rows that a delivery holds again: all, or those of some `parts`."""
    delivery = state.deliveries[key]
    for other, recovered in list(state.deliveries.items()):
        if set(recovered.recovered_for).isdisjoint(restored) or (
            parts and recovered.parts.keys().isdisjoint(parts)
        ):
            continue
        recovered.recovered_for = [
            each for each in recovered.recovered_for if each not in restored and each in state.deliveries
        ]
        for name in recovered.parts.keys() & delivery.parts.keys() if recovered.recovered_for else ():
            old, new = all_pieces(store, other, recovered, name), all_pieces(store, key, delivery, name)
            recurs = recurring(
                *(pl.concat(keys_of_piece(each, state.key) for each in side) for side in (old, new))
            )
            del recovered.parts[name]
            recovered.parts |= write_parts(store, other, {name: select_rows(old, ~recurs)})
        if not (recovered.recovered_for and recovered.parts):
            state.remove(other)
        state.mark_stale(min(delivery.days, default=date.max))


def _only_in_tables(store: Store, state: State, day: date) -> pl.DataFrame:
    """The day's rows of `hits` and `trash` that no sound part accounts for.

    Each has a hash of its `content`, and says how many hits with that content `counted`.
    """
    files = [
        file
        for table in ("hits_all", "trash")
        for file in store.tables.files(table, [day]).get(day, ())
        if count_rows([file])
    ]
    if not files:
        return pl.DataFrame()
    rows = with_fields(rare.concat(list(map(read_file, files))), FIELDS)
    keys, record = keys_of_hits(rows), state.days.get(day)
    counted = (pl.col("system.status") != DUPLICATE).sum().over("content").clip(1)
    rows = rows.with_columns(keys["content"]).with_columns(counted=counted)
    held = [
        keys_of_piece(piece, state.key)
        for key, delivery in state.deliveries.items()
        if (part := delivery.parts.get(str(day)))
        for piece in store.archive.pieces(
            key,
            delivery,
            str(day),
            min(record.inputs.get(key, 0), part.rows)
            if record and not (record.is_stale or record.is_rewritten)
            else None,
        )
    ]
    if held:
        rows = rows.filter(~recurring(keys, pl.concat(held)))
    # The tables have converted the amounts, and those of format 1 lack the newer fields.
    amount = pl.coalesce("original_revenue", "revenue")
    return rows.with_columns(
        revenue=amount, original_revenue=amount, is_passive=pl.col("is_passive").fill_null(False)
    )


def _as_files(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Splits the rows so that equal ones count as often as they did, since they do only within a file."""
    if rows.is_empty():
        return
    copy = (
        pl.when(pl.col("hit_id").is_null())
        .then(pl.int_range(pl.len()).over("content") // pl.col("counted"))
        .otherwise(0)
    )
    for file in rows.with_columns(copy=copy).partition_by("copy"):
        filled = pl.selectors.by_name(*sorted(rare.filled_fields(file)), RARE, require_all=False)
        yield file.select(*FIELDS, filled, pl.int_range(1, pl.len() + 1).alias(ROW))


def _spread(rows: pl.DataFrame, fields: Collection[str]) -> Iterator[pl.DataFrame]:
    """The rows with a column for each of the fields, as many at a time as fit in memory."""
    return (rare.spread(each, fields) for each in rows.iter_slices(rows_at_once(len(fields))))


def _only_in_rejected(store: Store, state: State) -> pl.DataFrame:
    """The rows of `rejected` that no sound part accounts for, as lines that could not be read."""
    files = [file for file in store.tables.rejected_files() if count_rows([file])]
    rows = scan_files(files).collect() if files else pl.DataFrame(schema=store.catalog["rejected"].dtypes)
    for held in rejected_rows(store, state, datetime.now(UTC)):
        rows = rows.join(held, on=["file", "row_number", "text"], how="anti", nulls_equal=True)
    return rows.rename({"row_number": ROW, "text": MALFORMED, "reason": FAULT})


def _archive(store: Store, state: State, part: str, rows: pl.DataFrame, owners: dict[str, int]) -> None:
    """Adds a delivery of recovered rows. Those of one file keep its name, and are among its versions.

    `owners` says how many rows each delivery misses there, and is counted down.
    """
    key, first = secrets.token_hex(12), next((state.deliveries[each] for each in owners), None)
    only = first if first and len(owners) == 1 and not first.files else None
    reading = Reading(
        "native", {}, None, day_timezone=state.timezone or store.config.timezone, version=VERSION
    )
    fields = rare.filled_fields(rows)
    delivery = Delivery(
        name=only.name if only else f"{_NO_FILE}/{part}/{key[:6]}",
        source=first.source
        if first
        else store.config.sources[0].model_copy(update={"path": None, "table": None}),
        received=first.received if first else datetime.now(UTC),
        reading=asdict(reading),
        parts=write_parts(store, key, {part: _spread(rows, fields)}),
        properties=len(fields),
        lineage=state.lineage_of(min(owners)) if only else None,
        recovered_for=list(owners) or [_NO_FILE],
    )
    erase(store, state, key, delivery)
    # Forgotten rows in an older copy of a table were counted when they were first erased.
    delivery.erased, found = 0, delivery.archived
    for each, missed in owners.items():
        share = min(found, missed, state.deliveries[each].lost)
        state.deliveries[each].lost -= share
        owners[each], found = missed - share, found - share
    state.deliveries[key] = delivery
    state.timezone = reading.day_timezone

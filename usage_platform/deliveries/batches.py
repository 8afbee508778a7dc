"""Packs small deliveries into batches, so that neither the archive nor the state grows by the file.

A file that is to be withdrawn, or has changed, is first unpacked into a delivery of its own.
"""

import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from datetime import UTC, date, datetime

import polars as pl

from usage_platform.core.days import day_of
from usage_platform.core.fingerprints import fingerprint
from usage_platform.deliveries import versions
from usage_platform.deliveries.rewriting import all_pieces, write_parts
from usage_platform.sources.json import parsed_copy
from usage_platform.sources.reading import FAULT, FILE_STRIDE, MALFORMED, ROW, UNDATED
from usage_platform.store import Store, members
from usage_platform.store.manifest import Delivery, Part
from usage_platform.store.state import SeenFile, State

SMALL_BYTES = 1 << 20
LEAST_FILES = 32
# A batch is rewritten whenever it grows or a file leaves it.
_MOST_ROWS = 250_000


def pack(store: Store, state: State) -> None:
    """Merges the small deliveries of one day's intakes that are read alike, once there are many."""
    today = day_of(datetime.now(UTC), store.config.timezone)
    names = Counter(delivery.name for delivery in state.deliveries.values())
    groups: dict[tuple[date, str], list[str]] = defaultdict(list)
    for key, delivery in state.deliveries.items():
        if _is_packable(state, key, delivery) and names[delivery.name] == 1:
            received = day_of(delivery.received, store.config.timezone)
            groups[received, fingerprint(delivery.source, delivery.reading)].append(key)
    for (received, _), keys in groups.items():
        has_batch = any(state.deliveries[key].files for key in keys)
        least = 2 if has_batch and received < today else LEAST_FILES
        # On another machine's folder, the files are not there to be merged.
        if len(keys) >= least and not store.archive.take_inventory(state).lost:
            for alike in _by_columns(store, state, keys):
                if len(alike) >= least:
                    _merge(store, state, alike)


def unpack(store: Store, state: State, ids: Collection[str]) -> None:
    """Makes those of these files that are in a batch deliveries of their own."""
    chosen = members.all_members(state).filter(pl.col("id").is_in(list(ids)))
    for (key,), files in chosen.partition_by("batch", as_dict=True).items():
        batch = state.deliveries[key]
        rows = {part: pl.concat(_rows(store, key, batch, part)) for part in batch.parts}
        is_leaving = (pl.col(ROW) // FILE_STRIDE).is_in(files["number"].implode())
        leaving = {part: found for part, each in rows.items() if (found := each.filter(is_leaving)).height}
        for file in files.iter_rows(named=True):
            is_own = pl.col(ROW) // FILE_STRIDE == file["number"]
            own = {
                part: [each.filter(is_own).with_columns(pl.col(ROW) % FILE_STRIDE)]
                for part, each in leaving.items()
            }
            state.deliveries[file["id"]] = Delivery(
                name=file["name"],
                source=batch.source,
                received=batch.received,
                reading=batch.reading,
                parts=write_parts(store, file["id"], own),
                size=file["size"],
                last_expired_row=file["last_row"] if batch.expired else 0,
            )
            if lacking := file["rows"] - state.deliveries[file["id"]].archived:
                _share_deletions(batch, state.deliveries[file["id"]], lacking)
                if batch.is_incomplete:
                    _share_loss(state, key, file["id"], file["number"], lacking)
            state.files.setdefault(
                file["name"], SeenFile(size=file["size"], modified=file["modified"], delivery=file["id"])
            )
        before = {key: batch.days}
        batch.parts = {part: each for part, each in batch.parts.items() if part not in leaving}
        batch.parts |= write_parts(store, key, {part: [rows[part].filter(~is_leaving)] for part in leaving})
        left = members.decode(batch.files or "").join(files, on="id", how="anti")
        batch.files = members.encode(left)
        _rename_inputs(state, before, [key, *files["id"]])
        if not (left.height or batch.parts or batch.erased or batch.expired or batch.is_incomplete):
            state.remove(key)


def name_of_batch(key: str) -> str:
    return f"batch {key[:8]}"


def describe_members(state: State, files: pl.DataFrame) -> dict[str, Delivery]:
    """Rows of `members.all_members` as deliveries, to show. They have their number of rows, but no file."""
    return {
        key: state.deliveries[batch].model_copy(
            update={
                "name": name,
                "files": None,
                "parts": {UNDATED: Part(folder="", rows=rows)},
                "lost": 0,
                "expired": 0,
            }
        )
        for key, name, rows, batch in files.select("id", "name", "rows", "batch").iter_rows()
    }


def _share_deletions(batch: Delivery, file: Delivery, rows: int) -> None:
    """Moves the count of the `rows` that a leaving file lacks to it, if there is only one reason."""
    if not (batch.is_incomplete or (batch.erased and batch.expired)):
        file.erased, file.expired = min(rows, batch.erased), min(rows, batch.expired)
        batch.erased, batch.expired = batch.erased - file.erased, batch.expired - file.expired


def _share_loss(state: State, key: str, member: str, number: int, rows: int) -> None:
    """Lets a file that leaves an incomplete batch go on waiting for the `rows` that it lacks."""
    batch, file = state.deliveries[key], state.deliveries[member]
    file.is_incomplete, file.lost_files, file.number_in_batch = True, list(batch.lost_files), number
    file.lost = min(rows, batch.lost)
    batch.lost -= file.lost
    for recovered in state.deliveries.values():
        if key in recovered.recovered_for:
            recovered.recovered_for = [*recovered.recovered_for, member]


def _is_packable(state: State, key: str, delivery: Delivery) -> bool:
    seen = state.files.get(delivery.name)
    is_small = delivery.size is not None and delivery.size <= SMALL_BYTES and seen and seen.delivery == key
    return bool(
        (delivery.archived < _MOST_ROWS // 2 if delivery.files else is_small)
        and not (
            delivery.lineage
            or delivery.is_incomplete
            or delivery.expired
            or delivery.unfit_settings
            or key in state.withdrawn
        )
        and not any(part.missing or part.replaced for part in delivery.parts.values())
        # Rows that wait must stay apart from those that a day was built from.
        and all(
            state.days[day].inputs.get(key) == rows
            for day, rows in delivery.days.items()
            if day in state.days
        )
    )


def _by_columns(store: Store, state: State, keys: list[str]) -> Iterator[list[str]]:
    """Deliveries with the same columns, which is what lets their rows share a file, up to a batch's size."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    sizes: Counter[Hashable] = Counter()
    for key in keys:
        delivery = state.deliveries[key]
        files = (str(store.archive.part_file(delivery, part)) for part in delivery.parts)
        schemas = (
            pl.scan_parquet(file, glob=False, hive_partitioning=False).collect_schema() for file in files
        )
        columns = frozenset(
            (name, str(dtype))
            for schema in schemas
            for name, dtype in schema.items()
            if name not in (ROW, MALFORMED, FAULT, *parsed_copy.column_names(schema))
        )
        groups[columns, sizes[columns] // _MOST_ROWS].append(key)
        sizes[columns] += delivery.archived
    yield from groups.values()


def _merge(store: Store, state: State, keys: list[str]) -> None:
    merged = {key: state.deliveries[key] for key in keys}
    key = next((key for key, each in merged.items() if each.files), secrets.token_hex(12))
    rows: dict[str, list[pl.DataFrame]] = defaultdict(list)
    listed, last = [], 0
    for old, delivery in merged.items():
        files = members.decode(delivery.files) if delivery.files else _as_member(store, state, old)
        del state.deliveries[old]
        # A batch's files are numbered from 1, and a lone file's rows are those of a file 0.
        shift = last + (not delivery.files)
        listed.append(files.with_columns(pl.col("number") + shift))
        last = shift + max(files["number"], default=0)
        for part in delivery.parts:
            rows[part] += [
                each.with_columns(pl.col(ROW) + shift * FILE_STRIDE)
                for each in _rows(store, old, delivery, part)
            ]
    state.merged_into = {old: key if new in merged else new for old, new in state.merged_into.items()}
    state.merged_into |= {old: key for old, each in merged.items() if each.files and old != key}
    counts = {
        name: sum(getattr(each, name) for each in merged.values()) for name in ("erased", "expired", "lost")
    }
    parts = write_parts(
        store, key, {part: [pl.concat(frames, how="diagonal", rechunk=True)] for part, frames in rows.items()}
    )
    changes = {
        "name": name_of_batch(key),
        "parts": parts,
        "files": members.encode(pl.concat(listed)),
        "size": None,
        "properties": max(each.properties for each in merged.values()),
        **counts,
    }
    state.deliveries[key] = max(merged.values(), key=lambda each: each.received).model_copy(update=changes)
    _rename_inputs(state, {old: each.days for old, each in merged.items()}, [key])


def _as_member(store: Store, state: State, key: str) -> pl.DataFrame:
    """The file's entry in a batch, which takes the place of its own in the state."""
    delivery, last = state.deliveries[key], versions.last_row(store, state, key) or 0
    seen = state.files.pop(delivery.name)
    entry = (0, key, delivery.name, seen.size, seen.modified, delivery.archived, last)
    return pl.DataFrame([entry], members.SCHEMA, orient="row")


def _rows(store: Store, key: str, delivery: Delivery, part: str) -> Iterator[pl.DataFrame]:
    for piece in all_pieces(store, key, delivery, part):
        yield piece.read_numbered().with_columns(pl.col(ROW).cast(pl.Int64))


def _rename_inputs(state: State, before: dict[str, dict[date, int]], after: list[str]) -> None:
    """Tells the built days which deliveries now hold their rows, so that none looks changed."""
    for day in {day for days in before.values() for day in days} & state.days.keys():
        inputs = state.days[day].inputs
        if all(inputs.get(key) == days.get(day) for key, days in before.items()):
            kept = {key: rows for key, rows in inputs.items() if key not in before}
            now = {key: state.deliveries[key].rows.get(str(day), 0) for key in after}
            state.days[day].inputs = kept | {key: rows for key, rows in now.items() if rows}

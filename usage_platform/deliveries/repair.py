"""`verify --repair`: makes the state fit the archive, and the archive hold every row held anywhere."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl

from usage_platform.core.errors import DamagedStoreError, InputError, StoreError
from usage_platform.core.paths import move_file
from usage_platform.deliveries import versions
from usage_platform.deliveries.corrections import split_again
from usage_platform.deliveries.erasure import finish_erasure
from usage_platform.deliveries.expired_repair import infer_expiry, take_as_found
from usage_platform.deliveries.expiry import drop_expired_rows, finish_expiry
from usage_platform.deliveries.intake import Intake
from usage_platform.deliveries.recovery import drop_recovered, recover, take_out
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.deliveries.rewriting import write_rows
from usage_platform.deliveries.verification import (
    damaged_days,
    holds_expired_hits,
    is_rejected_damaged,
    unreadable_parts,
)
from usage_platform.pipeline.plan import require_same_timezone
from usage_platform.sources.reading import ROW
from usage_platform.store import Store, members, pieces
from usage_platform.store.archive import owner_of
from usage_platform.store.files import count_rows, scratch_folder
from usage_platform.store.manifest import Delivery
from usage_platform.store.state import Rejections, State


def repair(store: Store, notify: Callable[[str], None]) -> list[str]:
    """Mends the state and the archive, and returns what it did. A run then rebuilds the damaged days.

    The archive is mended in one commit, so a repair that is cut short can be run again.
    """
    with store.state.lock(notify, reclaim=True):
        state, done = _best_state(store)
        require_same_timezone(store.config, state)
        orphans = store.tables.stored_days() - state.days.keys() - state.unrecorded
        # Unless the state is current, it may not know of days that have expired.
        doubtful = {*orphans, *(state.days if store.config.store.keep_raw else ())}
        state.unrecorded |= orphans
        if (
            not (state.deliveries or state.revision)
            and not orphans
            and not store.archive.take_inventory(state).unknown
            and not done
        ):
            return []
        done += _mend_archive(store, state, sorted(orphans))
        done += infer_expiry(store, state, doubtful)
        drop_expired_rows(store, state)
        final = {}
        for table, days in damaged_days(store, state).items():
            final[table] = [day for day in days if day < state.expiry.before]
            if days := days[len(final[table]) :]:
                state.mark_stale(days[0])
                done.append(f"Found {table} damaged, from {days[0]} on.")
        state.expiry.is_unfinished |= holds_expired_hits(store, state)
        if is_rejected_damaged(store, state):
            state.rejections = Rejections(fingerprint="lost")
        store.commit(state)
        store.tables.drop_copies()
        store.tables.prepare()
        state = store.state.read()
        if final := {table: days for table, days in final.items() if days}:
            done += take_as_found(store, state, final)
            store.commit(state)
        finish_erasure(store, state)
        finish_expiry(store, state)
        judge_rejections(store, state)
        store.clear_staging()
    return done


def _best_state(store: Store) -> tuple[State, list[str]]:
    """The stored state, unless the archive's manifest knows more."""
    manifest = store.archive.read_manifest()
    try:
        state = store.state.read()
    except DamagedStoreError:
        state = None
    if state and state.is_copying:
        raise StoreError(f"`migrate` has not finished filling {store.root}. Run it again.")
    if state and manifest and state.secret != manifest.secret and (state.deliveries or state.forgotten):
        raise StoreError(
            f"The state is of another store than {store.archive.folder}. Put back the right one of the two."
        )
    if state and (
        manifest is None or (state.secret == manifest.secret and state.revision >= manifest.revision)
    ):
        if state.deliveries:
            store.tables.prepare()
            state = store.state.read()
        return state, []
    if manifest is None:
        return State(), ["Made a new state. Who was forgotten, and what was withdrawn, is no longer known."]
    anew = State(
        **dict(manifest),
        unrecorded=store.tables.stored_days() - manifest.days.keys(),
        rejections=Rejections(fingerprint="lost"),
    )
    recorded = {name for record in manifest.days.values() for name in record.rows}
    anew.user_tables = (state.user_tables if state else set()) | (recorded - store.catalog.tables.keys())
    return anew, ["Made the state anew from the archive's manifest."]


def _mend_archive(store: Store, state: State, orphans: Sequence[date]) -> Iterator[str]:
    inventory, lost = store.archive.take_inventory(state), unreadable_parts(store, state)
    names = {state.deliveries[key].name for key in lost}
    # The best copies first: the delivered files, then other files of the archive, then the tables.
    intake, before = Intake(store, state), dict(state.deliveries)
    intake.restore(lost)
    yield from (f"Read {name} again." for name in intake.receipt.restored)
    known = {key: delivery.lost for key, delivery in state.deliveries.items()}
    missed = {
        key: take_out(before[key], parts)
        for key, parts in lost.items()
        if state.deliveries.get(key) is before[key]
    }
    copies = {key: inventory.superseded[key] for key in missed.keys() & inventory.superseded.keys()}
    unreadable = [file for file in inventory.unknown if owner_of(file, state) and not _rows_in(store, file)]
    for file in (file for file in inventory.unknown if file not in unreadable):
        if not (owner := owner_of(file, state)):
            raise StoreError(
                f"{store.archive.folder / file} is no file of the archive. Move it out of there."
            )
        for key in [key for key, each in before.items() if file in each.lost_files] or [owner]:
            if key not in before or state.deliveries.get(key) is before[key]:
                copies.setdefault(key, []).append(file)
    damaged = [file for key in missed for file in before[key].lost_files if file not in copies.get(key, ())]
    for key, files in copies.items():
        if key not in before:
            yield _take_unknown(store, state, key, files)
        elif key in state.deliveries and (rows := _take_copies(store, state, key, files)):
            names.add(before[key].name)
            yield f"Restored {rows:,} of the rows of {before[key].name} from other files in the archive."

    before = dict(state.deliveries)
    missed = {key: parts for key, parts in missed.items() if key in before and before[key].is_incomplete}
    recover(store, state, missed, orphans)
    recovered: Counter[str] = Counter()
    for key in state.deliveries.keys() - before.keys():
        recovered[state.deliveries[key].name] += state.deliveries[key].archived
    yield from (
        f"Recovered {rows:,} of the rows of {name} from the tables."
        for name, rows in sorted(recovered.items())
    )
    for key, delivery in state.deliveries.items():
        if delivery.lost > known.get(key, 0):
            yield (
                f"Lost: {delivery.lost - known.get(key, 0):,} of the rows of {delivery.name}, which are held "
                "nowhere. If you have that file, `usage-platform run FILE` brings them back."
            )
    versions.apply_all(store, state, names)
    yield from _set_aside(store, sorted({*damaged, *unreadable}))


def _take_copies(store: Store, state: State, key: str, files: Sequence[str]) -> int:
    """Adds to a delivery the rows that it lacks and these files of it hold. Returns their number."""
    delivery = state.deliveries[key]
    back = [Path(file).stem for file in files if file in delivery.lost_files]
    delivery.lost_files = [file for file in delivery.lost_files if file not in files]
    sound = [f"{part.folder}/{name}.parquet" for name, part in delivery.parts.items()]
    with scratch_folder(store.root) as scratch:
        if _merge(store, delivery, [*sound, *files], scratch / "rows.parquet") <= delivery.archived:
            return 0
        anew = split_again(store, state, key, delivery.source, [str(scratch / "rows.parquet")])
    state.deliveries[key] = anew
    state.mark_stale(min(anew.days, default=date.max))
    before = dict(state.deliveries)
    held = sum(each.archived for each in before.values())
    if back:
        drop_recovered(store, state, key, [key], back if anew.lost_files else ())
    dropped = held - sum(each.archived for each in state.deliveries.values())
    gained = anew.archived - delivery.archived
    anew.lost = max(0, delivery.lost - gained + dropped)
    # Forgotten rows in these files were counted when they were first erased, unless they were lost by then.
    anew.erased = delivery.erased + sum(
        before[each].erased for each in before.keys() - state.deliveries.keys()
    )
    if not anew.lost_files:
        anew.erased, anew.lost = anew.erased + anew.lost, 0
    if not anew.lost and not any(key in each.recovered_for for each in state.deliveries.values()):
        anew.is_incomplete, anew.lost_files = False, []
    return gained


def _take_unknown(store: Store, state: State, key: str, files: Sequence[str]) -> str:
    """Makes a delivery of files that nothing describes, and reads them with today's settings."""
    name = f"archive/{files[0].partition('/')[0]}"
    state.deliveries[key] = delivery = Delivery(
        name=name, source=store.config.sources[0], received=datetime.now(UTC), reading={}, parts={}
    )
    with scratch_folder(store.root) as scratch:
        _merge(store, delivery, files, scratch / "rows.parquet")
        state.deliveries[key] = _read_by_any_source(store, state, key, str(scratch / "rows.parquet"))
    state.timezone = store.config.timezone
    return f"Took back {name}, with {state.deliveries[key].archived:,} of the rows."


def _read_by_any_source(store: Store, state: State, key: str, file: str) -> Delivery:
    for source in store.config.sources:
        try:
            return split_again(
                store, state, key, source.model_copy(update={"path": None, "table": None}), [file]
            )
        except InputError as error:
            cause = error
    raise StoreError(f"{cause} Set the source's settings for it, or move that folder out of the archive.")


def _merge(store: Store, delivery: Delivery, files: Sequence[str], target: Path) -> int:
    """Writes each of the files' rows once, from the first that has it, and returns their number."""

    def unseen() -> Iterator[pl.DataFrame]:
        seen = pl.Series(dtype=pl.Int64)
        for file in files:
            for piece in pieces.cut("", delivery, str(store.archive.folder / file), _rows_in(store, file)):
                rows = members.own_rows(delivery, piece.read_numbered())
                rows = rows.filter(~pl.col(ROW).is_in(seen.implode()))
                seen = pl.concat([seen, rows[ROW].cast(pl.Int64)])
                yield rows

    return write_rows(unseen(), target)


def _rows_in(store: Store, file: str) -> int:
    return count_rows([str(store.archive.folder / file)]) or 0


def _set_aside(store: Store, files: Sequence[str]) -> Iterator[str]:
    """Keeps the unreadable files, since other tools may still get rows or original columns out."""
    for file in files:
        if (source := store.archive.folder / file).exists():
            target = store.archive.damaged_folder / file.replace("/", "-")
            move_file(source, target.with_name(f"{target.name}.damaged"))
            yield f"Moved {source}, which cannot be read, to {target.parent}. `forget` deletes that folder."

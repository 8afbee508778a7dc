"""Removes forgotten people's rows from the archive, and their ids from other people's."""

from collections.abc import Collection, Iterator
from datetime import date

import polars as pl

from usage_platform.core.hit import slug
from usage_platform.deliveries.expired_people import erase_from_expired_days
from usage_platform.deliveries.mentions import is_telling
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.deliveries.rewriting import all_pieces, write_parts
from usage_platform.deliveries.tombstones import Tombstones, Verdict
from usage_platform.sources.reading import UNDATED
from usage_platform.store import Store
from usage_platform.store.files import remove_folder
from usage_platform.store.manifest import Delivery
from usage_platform.store.pieces import Piece
from usage_platform.store.state import State


def finish_erasure(store: Store, state: State, clean: Collection[str] = ()) -> None:
    """Applies new tombstones to the whole archive. After a crash, the next writer does. Needs the lock.

    `clean` are files that are known not to hold the person.
    """
    if not state.is_erasing:
        return
    erase_from_expired_days(store, state)
    tombstones = Tombstones(state, state.erasing or None, clean)
    for key, delivery in state.deliveries.items():
        erase(store, state, key, delivery, tombstones)
    if state.expiry.is_edited:
        # A correction works out what the person had added to the days' sums, from a past that is now gone.
        state.mark_stale(
            min((day for day, each in state.days.items() if each.is_rewritten), default=date.max)
        )
        state.expiry.is_edited = False
    # A complaint about a file can quote from it, and a damaged file cannot be searched.
    state.files = {name: seen for name, seen in state.files.items() if seen.problem is None}
    remove_folder(store.archive.damaged_folder)
    # The report names pages and values, which can hold an id.
    remove_folder(store.report_file.parent)
    store.tables.drop_columns([slug(value).strip("_") for value in state.erasing if is_telling(value)])
    store.commit(state)
    judge_rejections(store, state)
    state.is_erasing, state.erasing = False, []
    store.commit(state)


def erase(
    store: Store, state: State, key: str, delivery: Delivery, tombstones: Tombstones | None = None
) -> None:
    """Rewrites the delivery's parts that hold forgotten people."""
    if not state.forgotten:
        return
    tombstones = tombstones or Tombstones(state)
    for name, part in list(delivery.parts.items()):
        pieces = all_pieces(store, key, delivery, name)
        if pieces[0].file in tombstones.clean:
            continue
        verdicts = [
            tombstones.judge(each, each.read_numbered(), is_undated=name == UNDATED) for each in pieces
        ]
        if not any(verdict.changes_rows for verdict in verdicts):
            continue
        is_erased = pl.concat(verdict.is_erased for verdict in verdicts)
        del delivery.parts[name]
        for left in write_parts(store, key, {name: _applied(pieces, verdicts)}).values():
            left.replaced = int((~is_erased.tail(part.replaced)).sum())
            left.missing = int((~is_erased.tail(part.missing + part.replaced)).sum()) - left.replaced
            delivery.parts[name] = left
        delivery.erased += int(is_erased.sum())
        if name != UNDATED:
            state.mark_rewritten(key, date.fromisoformat(name))


def _applied(pieces: list[Piece], verdicts: list[Verdict]) -> Iterator[pl.DataFrame]:
    return (verdict.apply(piece.read_numbered()) for piece, verdict in zip(pieces, verdicts, strict=True))

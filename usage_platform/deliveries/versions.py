"""Decides which rows of a file's earlier versions still count.

Versions that only grew form a lineage, in which each holds just the rows that it added. A later lineage
that repeats over half of an earlier one's rows replaces those rows.
"""

from collections.abc import Iterable, Sequence
from datetime import date

import polars as pl

from usage_platform.deliveries.matching import keys_of_piece, recurring
from usage_platform.deliveries.rewriting import all_pieces, select_rows, write_parts
from usage_platform.sources.reading import ROW, UNDATED
from usage_platform.store import Store
from usage_platform.store.state import State

# A row's standing, in the order in which a part's file holds them.
_COUNTS, _MISSING, _REPLACED = range(3)


def lineages(state: State, name: str) -> list[list[str]]:
    """The ids of a file's deliveries by lineage, both in the order in which they came."""
    found: dict[str, list[str]] = {}
    named = [key for key, delivery in state.deliveries.items() if delivery.name == name]
    for key in sorted(named, key=lambda key: state.deliveries[key].received):
        found[state.lineage_of(key)] = [*found.pop(state.lineage_of(key), []), key]
    return list(found.values())


def versions_in(state: State, lineage: Iterable[str]) -> list[str]:
    """A lineage without the rows that were recovered for it."""
    return [key for key in lineage if not state.deliveries[key].recovered_for]


def latest_version(state: State, name: str) -> str | None:
    versions = [key for lineage in lineages(state, name) for key in versions_in(state, lineage)]
    return versions[-1] if versions else None


def last_row(store: Store, state: State, key: str) -> int | None:
    """The highest row number that a delivery holds, or held until it expired."""
    delivery = state.deliveries[key]
    pieces = (piece for part in delivery.parts for piece in all_pieces(store, key, delivery, part))
    return max([delivery.last_expired_row, *(piece.last_row_number() for piece in pieces)]) or None


def holds_all_of(store: Store, state: State, new: str, old: str) -> bool:
    """Whether one delivery has an equal row for each of another's."""
    old_keys, new_keys = _keys(store, state, [old]), _keys(store, state, [new])
    return old_keys.is_empty() or (
        new_keys.height > 0 and recurring(old_keys, new_keys, only_equal=True).all()
    )


def apply_newest(store: Store, state: State, name: str) -> None:
    """Lets the version that has just come replace the rows that it repeats."""
    found = lineages(state, name)
    standings = _Standings(store, state, [])
    standings.apply(found[:-1], found[-1], found[-1][-1:])
    standings.save()


def apply_all(store: Store, state: State, names: Iterable[str]) -> None:
    """Works out anew which rows of these files count, after versions were removed or rewritten."""
    for name in set(names):
        found = lineages(state, name)
        standings = _Standings(store, state, [key for lineage in found for key in lineage])
        for place, lineage in enumerate(found):
            standings.apply(found[:place], lineage, lineage)
        standings.save()


class _Standings:
    """The standing of each row of the parts that change. All rows of `afresh` start as counting."""

    def __init__(self, store: Store, state: State, afresh: Iterable[str]) -> None:
        self._store, self._state = store, state
        self._changed = {
            (key, name): pl.repeat(_COUNTS, part.rows, dtype=pl.UInt8, eager=True)
            for key in afresh
            for name, part in state.deliveries[key].parts.items()
            if part.missing or part.replaced
        }

    def apply(self, earlier: Sequence[list[str]], lineage: list[str], added: list[str]) -> None:
        """Applies the `added` deliveries of a lineage to it and to the earlier ones."""
        versions = versions_in(self._state, lineage)
        for key in versions_in(self._state, added):
            self._replace_from_row(versions[: versions.index(key)], self._state.deliveries[key].first_row)
        days = {part for key in added for part in self._state.deliveries[key].parts} - {UNDATED}
        new = None
        for old in earlier if versions else ():
            # A correction may move every row to another day, so the version just before is always compared.
            if (old is earlier[-1] and added == lineage) or self._has_unreplaced_rows(old, days):
                new = _keys(self._store, self._state, lineage) if new is None else new
                self._replace_recurring(_keys(self._store, self._state, old), new, self._was_replaced(old))

    def save(self) -> None:
        for (key, name), standing in self._changed.items():
            delivery = self._state.deliveries[key]
            if not standing.is_sorted():
                pieces = all_pieces(self._store, key, delivery, name)
                ordered = (
                    rows
                    for each in standing.unique().sort()
                    for rows in select_rows(pieces, standing == each)
                )
                delivery.parts |= write_parts(self._store, key, {name: ordered})
                # As many rows may count as before, but others.
                if name != UNDATED:
                    self._state.mark_rewritten(key, date.fromisoformat(name))
            delivery.parts[name].missing = int((standing == _MISSING).sum())
            delivery.parts[name].replaced = int((standing == _REPLACED).sum())

    def _replace_from_row(self, versions: list[str], first_row: int | None) -> None:
        for key in reversed(versions) if first_row is not None else ():
            delivery = self._state.deliveries[key]
            for part in delivery.parts:
                numbers = _row_numbers(self._store, self._state, key, part)
                self._raise(key, part, (numbers >= first_row).arg_true(), _REPLACED)
            if (delivery.first_row or 0) < (first_row or 0):
                return

    def _replace_recurring(self, old: pl.DataFrame, new: pl.DataFrame, was_replaced: bool) -> None:
        too_few = 0 if was_replaced else old.height // 2
        if old.is_empty() or new.height <= too_few:
            return
        recurs = recurring(old, new)
        if recurs.sum() <= too_few:
            return
        covered = pl.col("tstamp").is_between(new["tstamp"].min(), new["tstamp"].max(), closed="none")
        lacked = old.filter(~recurs, covered, pl.col("part") != UNDATED)
        for standing, rows in ((_REPLACED, old.filter(recurs)), (_MISSING, lacked)):
            for (key, part), group in rows.partition_by("delivery", "part", as_dict=True).items():
                self._raise(key, part, group["position"], standing)

    def _was_replaced(self, lineage: list[str]) -> bool:
        """Whether it was replaced by a count of rows that have since expired, and cannot be counted again."""
        deliveries = [self._state.deliveries[key] for key in lineage]
        return any(each.expired for each in deliveries) and any(
            part.replaced for part in deliveries[-1].parts.values()
        )

    def _has_unreplaced_rows(self, lineage: list[str], parts: set[str]) -> bool:
        return any(
            (self._standing(key, part) != _REPLACED).any()
            for key in lineage
            for part in parts & self._state.deliveries[key].parts.keys()
        )

    def _standing(self, key: str, name: str) -> pl.Series:
        if (key, name) in self._changed:
            return self._changed[key, name]
        part = self._state.deliveries[key].parts[name]
        sizes = (part.rows - part.missing - part.replaced, part.missing, part.replaced)
        return pl.concat(pl.repeat(each, size, dtype=pl.UInt8, eager=True) for each, size in enumerate(sizes))

    def _raise(self, key: str, part: str, positions: pl.Series, standing: int) -> None:
        if len(positions):
            now = self._standing(key, part).rechunk()
            self._changed[key, part] = now.scatter(
                positions.filter(now.gather(positions) < standing).sort(), standing
            )


def _row_numbers(store: Store, state: State, key: str, part: str) -> pl.Series:
    pieces = all_pieces(store, key, state.deliveries[key], part)
    return pl.concat(piece.read_numbered()[ROW] for piece in pieces)


def _keys(store: Store, state: State, lineage: list[str]) -> pl.DataFrame:
    """The keys of the file as it stood at the lineage's end, in its order, with each row's place."""
    frames: list[pl.DataFrame] = []
    end = None
    for key in reversed(lineage):
        delivery = state.deliveries[key]
        for part in delivery.parts:
            for piece in all_pieces(store, key, delivery, part):
                keys = keys_of_piece(piece, state.key).with_row_index("position", piece.offset)
                keys = keys if end is None or delivery.recovered_for else keys.filter(pl.col(ROW) < end)
                frames.append(
                    keys.with_columns(delivery=pl.lit(key, pl.Categorical), part=pl.lit(part, pl.Categorical))
                )
        if delivery.first_row is not None:
            end = delivery.first_row if end is None else min(end, delivery.first_row)
    return pl.concat(frames).sort(ROW) if frames else pl.DataFrame()

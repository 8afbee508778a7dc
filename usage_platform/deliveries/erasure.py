"""Removes forgotten people's rows from the archive. The store knows them only by keyed hashes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection

import polars as pl

from usage_platform.sources import explain
from usage_platform.store import Store, archive
from usage_platform.store.files import scratch_folder
from usage_platform.store.state import UNDATED, Delivery, State

# What an id can look like inside a line that could not be parsed.
_WORD = r"""[^\s,;|"'{}\[\]\\]+"""
# A shorter word, such as 42, in a row that names another client is there by chance.
_TELLING_LENGTH = 8


def tombstone(state: State, field: str, value: str) -> str:
    """Stands for a value of `client_id` or `ids.<key>` without giving it away."""
    return f"{field} {_digest(value, state.key)}"


def finish_erasure(store: Store, state: State) -> None:
    """Applies new tombstones to the whole archive. After a crash, the next intake does. Needs the lock."""
    if not state.is_erasing:
        return
    for delivery_id, delivery in state.deliveries.items():
        state.deliveries[delivery_id] = left = erase(store, state, delivery_id, delivery)
        kept = left.days
        for day, rows in delivery.days.items():
            if kept.get(day) != rows and day in state.days:
                state.mark_stale(day)
    # A complaint about a file can quote from it.
    state.files = {name: seen for name, seen in state.files.items() if seen.problem is None}
    state.is_erasing = False
    store.state.write(state)


def erase(store: Store, state: State, delivery_id: str, delivery: Delivery) -> Delivery:
    """The delivery without the rows of forgotten people; in a new folder if it had any."""
    if not state.forgotten:
        return delivery
    pieces = {part: store.archive.pieces(delivery_id, delivery, part) for part in delivery.rows}
    doomed = {part: pl.concat(_doomed(piece, part, state) for piece in pieces[part]) for part in pieces}
    erased = {part: int(mask.sum()) for part, mask in doomed.items()}
    if not any(erased.values()):
        return delivery

    left = {part: rows - erased[part] for part, rows in delivery.rows.items() if rows > erased[part]}
    with scratch_folder(store.root) as scratch:
        for part in left:
            file, copy = store.archive.part_file(delivery, part), scratch / f"{part}.parquet"
            if not erased[part]:
                file.fs.get_file(file.path, str(copy))
                continue
            rows = pl.scan_parquet(str(file), glob=False, hive_partitioning=False)
            if "_row" not in rows.collect_schema():
                rows = rows.with_columns(_row=pl.int_range(1, pl.len() + 1))
            rows.filter(~pl.row_index().is_in(doomed[part].arg_true().implode())).sink_parquet(copy)
        folder = store.archive.deposit(scratch)
    return delivery.model_copy(
        update={"folder": folder, "rows": left, "erased": delivery.erased + sum(erased.values())}
    )


def _doomed(piece: archive.Piece, part: str, state: State) -> pl.Series:
    digests: dict[str, set[str]] = defaultdict(set)
    for entry in state.forgotten:
        field, digest = entry.split(" ")
        digests[field].add(digest)

    rows = piece.read()
    hits = piece.hits(state.key, rows)
    doomed = pl.repeat(False, rows.height, eager=True)
    for field in digests.keys() & set(hits.columns):
        doomed |= hits[field].is_in(_matching(hits[field], digests[field], state.key)).fill_null(False)
    if part == UNDATED:
        # In a broken row an id may stand in any column, or in none.
        words = explain(rows, piece.reading)["text"].str.extract_all(_WORD)
        found = _matching(words.explode(), set().union(*digests.values()), state.key)
        telling = [word for word in found if len(word) >= _TELLING_LENGTH]
        doomed |= _has_any(words, telling) | (hits["client_id"].is_null() & _has_any(words, found))
    return doomed


def _has_any(words: pl.Series, wanted: list[str]) -> pl.Series:
    return words.list.eval(pl.element().is_in(wanted)).list.any().fill_null(False)


def _matching(values: pl.Series, digests: Collection[str], key: bytes) -> list[str]:
    return [
        value
        for value in values.drop_nulls().unique().to_list()
        if _digest(value, key) in digests or ("\\" in value and _digest(_unescaped(value), key) in digests)
    ]


def _unescaped(value: str) -> str:
    """How release 0.1.0 read an id in a JSON list. Its tombstones are hashes, so they cannot be migrated."""
    try:
        text: str = json.loads('"' + value.replace('"', '\\"') + '"', strict=False)
        return text.encode().decode()  # half a character fails here
    except ValueError:
        return value


def _digest(value: str, key: bytes) -> str:
    return hashlib.blake2b(value.encode(), key=key, digest_size=16).hexdigest()

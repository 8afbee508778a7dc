"""A day's rows of the archive, in the hit schema."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import partial

import polars as pl

from usage_platform.core.hit import FIELDS, flatten, is_open_field, nest, with_fields
from usage_platform.store import Store
from usage_platform.store.pieces import Piece
from usage_platform.store.state import State
from usage_platform.tables.ordering import DELIVERY

_SCHEMA = {"submission_date": pl.Date(), **FIELDS}


def pieces_of(store: Store, state: State, day: date, deliveries: Iterable[str]) -> list[Piece]:
    return [
        piece
        for key in sorted(deliveries)
        for piece in store.archive.pieces(key, state.deliveries[key], str(day))
    ]


def read_piece(piece: Piece, day: date, key: bytes) -> pl.DataFrame:
    hits = piece.hits(key)
    return hits.select(pl.lit(day).alias("submission_date"), *FIELDS, *filter(is_open_field, hits.columns))


def combine(frames: Sequence[tuple[str, pl.DataFrame]]) -> pl.DataFrame:
    """One frame from several deliveries' frames, with the same columns however the hits were dealt."""
    numbers = {delivery: number for number, (delivery, _) in enumerate(frames)}
    marked = (
        frame.with_columns(pl.lit(numbers[delivery], pl.UInt32).alias(DELIVERY))
        if len(numbers) > 1
        else frame
        for delivery, frame in frames
    )
    raw = pl.concat([pl.DataFrame(schema=_SCHEMA), *marked], how="diagonal")
    filled = sorted(
        name for name in raw.columns if name not in _SCHEMA and raw[name].null_count() < raw.height
    )
    return raw.select(*_SCHEMA, *filled).rechunk()


def read_day(pieces: Sequence[Piece], day: date, key: bytes) -> pl.DataFrame:
    return combine([(piece.lineage, read_piece(piece, day, key)) for piece in pieces])


def scan_raw_hits(store: Store, days: Iterable[date] | None = None) -> pl.LazyFrame:
    """`raw_hits`, nested. A store that keeps no copy of it reads the built days from the archive."""
    if store.tables.copies_raw_hits:
        return store.tables.scan("raw_hits", days)
    state = store.state.read()
    wanted = state.days.keys() if days is None else state.days.keys() & set(days)
    pieces = [
        (day, piece)
        for day in sorted(wanted)
        for piece in pieces_of(store, state, day, _still_archived(state, day))
    ]
    # A day of `trash` has the same fields, which the archive's original columns do not tell.
    names = sorted(filter(is_open_field, flatten(store.tables.scan("trash", wanted)).collect_schema()))
    schema = _SCHEMA | dict.fromkeys(names, pl.String())
    frames = [
        pl.defer(partial(_read_as, schema, piece, day, state.key), schema=schema) for day, piece in pieces
    ]
    return nest(pl.concat([pl.LazyFrame(schema=schema), *frames]))


def _still_archived(state: State, day: date) -> list[str]:
    return [
        key
        for key in state.days[day].inputs
        if key in state.deliveries and str(day) in state.deliveries[key].rows
    ]


def _read_as(schema: Mapping[str, pl.DataType], piece: Piece, day: date, key: bytes) -> pl.DataFrame:
    return with_fields(read_piece(piece, day, key), schema).select(schema.keys())

"""A day's rows of the archive, in the hit schema."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import starmap

import polars as pl
from polars.io.plugins import register_io_source

from usage_platform import sources
from usage_platform.core import rare
from usage_platform.core.hit import (
    FIELDS,
    flatten,
    is_open_field,
    mark_copies,
    nest,
    with_empty_as_constant,
    with_fields,
)
from usage_platform.sources.reading import FILE_STRIDE, ROW
from usage_platform.store import Store
from usage_platform.store.files import rows_at_once
from usage_platform.store.pieces import Piece
from usage_platform.store.state import State
from usage_platform.tables.ordering import DELIVERY, is_shared

_SCHEMA = {"submission_date": pl.Date(), **FIELDS}
_FILE, _DIGEST = "_file", "_digest"
_ROWS_AT_ONCE = 260_000
_SLICES_AT_ONCE = 4


def pieces_of(store: Store, state: State, day: date, deliveries: Iterable[str]) -> list[Piece]:
    return [
        piece
        for key in sorted(deliveries)
        for piece in store.archive.pieces(key, state.deliveries[key], str(day))
    ]


def read_piece(piece: Piece, day: date, key: bytes) -> pl.DataFrame:
    """A piece's hits, with the working columns that `combine` takes."""
    if piece.rows <= _ROWS_AT_ONCE or not piece.needs_parsing():
        return _read_slice(piece, day, key)
    # Parsing takes one core, and several times the memory of the hits. So each core has a slice at a time.
    cores = min(pl.thread_pool_size(), _SLICES_AT_ONCE)
    step = math.ceil(piece.rows / (cores * math.ceil(piece.rows / _ROWS_AT_ONCE / cores)))
    slices = (
        replace(piece, offset=piece.offset + start, rows=min(step, piece.rows - start))
        for start in range(0, piece.rows, step)
    )
    with ThreadPoolExecutor(cores) as threads:
        return pl.concat(threads.map(partial(_read_slice, day=day, key=key), slices), how="diagonal")


def _read_slice(piece: Piece, day: date, key: bytes) -> pl.DataFrame:
    rows = piece.read_parsed()
    hits = piece.hits(key, rows)
    hits = hits.select(pl.lit(day).alias("submission_date"), *FIELDS, *filter(is_open_field, hits.columns))
    if ROW in rows and rows[ROW][0] >= FILE_STRIDE:
        hits = hits.with_columns((rows[ROW] // FILE_STRIDE).alias(_FILE))
    digests = sources.digests(rows, piece.reading)
    return hits if digests is None else hits.with_columns(digests.alias(_DIGEST))


def combine(frames: Sequence[tuple[str, pl.DataFrame]]) -> pl.DataFrame:
    """One frame from the pieces of several lineages, with the same fields however the hits were dealt."""
    numbers = {lineage: number for number, (lineage, _) in enumerate(frames)}
    is_one_file = len(numbers) <= 1 and not any(_FILE in frame for _, frame in frames)

    def marked(lineage: str, frame: pl.DataFrame) -> pl.DataFrame:
        file = pl.lit(numbers[lineage] * FILE_STRIDE, pl.Int64) + (pl.col(_FILE) if _FILE in frame else 0)
        return frame if is_one_file else frame.with_columns(file.alias(DELIVERY)).drop(_FILE, strict=False)

    raw = rare.concat([*starmap(marked, frames)] or [pl.DataFrame(schema=_SCHEMA)])
    if _DIGEST in raw:
        raw = mark_copies(raw.drop(_DIGEST), _is_copy(raw[_DIGEST], raw.get_column(DELIVERY, default=None)))
    filled = sorted(name for name in raw.columns if name not in _SCHEMA and raw[name].count())
    return with_empty_as_constant(raw.select(*_SCHEMA, *filled)).rechunk()


def _is_copy(digests: pl.Series, files: pl.Series | None) -> pl.Series:
    """Whether an earlier row of the same file has this row's digest."""
    keys = digests if files is None else digests ^ files.hash()
    suspects = is_shared(keys).arg_true()
    copies = suspects.filter(~keys.gather(suspects).is_first_distinct())
    return pl.repeat(False, keys.len(), eager=True).scatter(copies, True)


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
        register_io_source(partial(_read_as, schema, piece, day, state.key), schema=schema)
        for day, piece in pieces
    ]
    return nest(pl.concat([pl.LazyFrame(schema=schema), *frames]))


def _still_archived(state: State, day: date) -> list[str]:
    return [
        key
        for key in state.days[day].inputs
        if key in state.deliveries and str(day) in state.deliveries[key].rows
    ]


def _read_as(
    schema: Mapping[str, pl.DataType],
    piece: Piece,
    day: date,
    key: bytes,
    columns: list[str] | None,
    wanted: pl.Expr | None,
    limit: int | None,
    _: int | None,
) -> Iterator[pl.DataFrame]:
    """A source for polars, which makes only the `columns` that a query takes, a few rows at a time."""
    names, hits = list(schema) if columns is None else columns, read_day([piece], day, key)
    for rows in hits.slice(0, limit).iter_slices(rows_at_once(len(names))):
        rows = with_fields(rows, names).select(names)
        yield rows if wanted is None else rows.filter(wanted)

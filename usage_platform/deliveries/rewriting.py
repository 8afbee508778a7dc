"""Writes new versions of a delivery's parts. They count once the caller has committed the state."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import polars as pl

from usage_platform.store import Store
from usage_platform.store.files import scratch_folder
from usage_platform.store.manifest import Delivery, Part
from usage_platform.store.pieces import Piece


def all_pieces(store: Store, key: str, delivery: Delivery, part: str) -> list[Piece]:
    """A part's pieces, with the rows that do not count."""
    return store.archive.pieces(key, delivery, part, delivery.parts[part].rows)


def select_rows(pieces: Iterable[Piece], chosen: pl.Series) -> Iterator[pl.DataFrame]:
    """The rows of a part for which `chosen` is true, with their numbers."""
    return (piece.read_numbered().filter(chosen.slice(piece.offset, piece.rows)) for piece in pieces)


def write_parts(store: Store, key: str, rows: Mapping[str, Iterable[pl.DataFrame]]) -> dict[str, Part]:
    """Archives each part's frames as one file. Parts without rows are left out."""
    with scratch_folder(store.root) as scratch:
        counts = {part: write_rows(frames, scratch / f"{part}.parquet") for part, frames in rows.items()}
        return store.archive.deposit(key, scratch, {part: count for part, count in counts.items() if count})


def write_rows(frames: Iterable[pl.DataFrame], file: Path) -> int:
    """Writes frames to one file, holding one in memory at a time, and returns how many rows they had."""
    files: list[Path] = []
    rows = 0
    for frame in frames:
        if frame.height:
            files.append(file.with_suffix(f".{len(files)}"))
            frame.write_parquet(files[-1], compression_level=1, statistics=False)
            rows += frame.height
    if len(files) == 1:
        files[0].replace(file)
    elif files:
        scans = [pl.scan_parquet(each, glob=False, hive_partitioning=False) for each in files]
        pl.concat(scans, how="diagonal_relaxed").sink_parquet(file, compression_level=1, statistics=False)
    return rows

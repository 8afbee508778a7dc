"""The archive: each delivery with its original columns, as `archive/<folder>/<part>.parquet`."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from upath import UPath

from usage_platform import sources
from usage_platform.errors import PastLimitError, StoreError
from usage_platform.sources.limits import Refusal
from usage_platform.store.base import Store
from usage_platform.store.files import remove_folder
from usage_platform.store.state import Delivery, State

PIECE_ROWS = 2_000_000


@dataclass(frozen=True)
class Piece:
    """A run of archived rows that is small enough to hold in memory."""

    delivery: str
    name: str
    file: str
    reading: dict[str, Any]
    offset: int
    rows: int

    def read(self) -> pl.DataFrame:
        rows = pl.scan_parquet(self.file, glob=False, hive_partitioning=False)
        try:
            return rows.slice(self.offset, self.rows).collect()
        except FileNotFoundError:
            trouble = f"The archive has lost {self.file}, a part of {self.name}. Restore it, or"
        except (pl.exceptions.ComputeError, pl.exceptions.PanicException):
            # Intake reads only some columns of a large Parquet file, so this can be the first to know.
            trouble = f"{self.name} is damaged, or its copy {self.file} is. Deliver a sound file, and"
        raise StoreError(f"{trouble} take this one out: usage-platform withdraw {self.delivery}")

    def hits(self, key: bytes, rows: pl.DataFrame | None = None) -> pl.DataFrame:
        """Of `rows`, if the caller has read them already."""
        try:
            return sources.to_hits(self.read() if rows is None else rows, self.reading, key)
        except Refusal as refusal:
            # Intake does not open every text that holds JSON, so this can be the first to count its keys.
            raise PastLimitError(f"Cannot read {self.name}: {refusal}", self.delivery) from None

    def read_numbered(self) -> pl.DataFrame:
        """With each row's number in its file, which a delivery that was copied whole does not store."""
        rows = self.read()
        if "_row" in rows.columns:
            return rows
        return rows.with_columns(_row=pl.int_range(self.offset + 1, self.offset + 1 + rows.height))


def part_file(store: Store, delivery: Delivery, part: str) -> UPath:
    return store.root / "archive" / delivery.folder / f"{part}.parquet"


def pieces(store: Store, delivery_id: str, delivery: Delivery, part: str) -> list[Piece]:
    file, rows = str(part_file(store, delivery, part)), delivery.rows[part]
    return [
        Piece(delivery_id, delivery.name, file, delivery.reading, offset, min(PIECE_ROWS, rows - offset))
        for offset in range(0, rows, PIECE_ROWS)
    ]


@contextmanager
def scratch(store: Store) -> Iterator[Path]:
    """A local folder; inside the store if that is local, so that a crash leaves no hits elsewhere."""
    parent = Path(store.root.path) / "staging" if _is_local(store) else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


def deposit(store: Store, parts: Path) -> str:
    """Moves a local folder of parts into the archive, under a new name that it returns."""
    name = secrets.token_hex(8)
    target = store.root / "archive" / name
    target.mkdir(parents=True, exist_ok=True)
    for part in parts.glob("*.parquet"):
        if _is_local(store):
            # The source file may be deleted once the state lists the delivery.
            with part.open("rb+") as file:
                os.fsync(file.fileno())
            shutil.move(part, (target / part.name).path)
        else:
            target.fs.put_file(str(part), (target / part.name).path)
    return name


def sweep(store: Store, state: State) -> None:
    """Deletes staged files, and archive folders that the state does not list. Needs the lock."""
    store.confirm_lock()
    remove_folder(store.root / "staging")
    archive, listed = store.root / "archive", {delivery.folder for delivery in state.deliveries.values()}
    if archive.exists():
        for folder in list(archive.iterdir()):
            if folder.name not in listed and folder.is_dir():
                remove_folder(folder)


def _is_local(store: Store) -> bool:
    return store.root.protocol in ("", "file")

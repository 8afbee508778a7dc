"""The archive: each delivery with its original columns, as `archive/<folder>/<part>.parquet`."""

import os
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from upath import UPath

from usage_platform import sources
from usage_platform.core.errors import PastLimitError, StoreError
from usage_platform.core.paths import is_local
from usage_platform.sources.limits import Refusal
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


class Archive:
    def __init__(self, root: UPath) -> None:
        self._folder = root / "archive"

    def part_file(self, delivery: Delivery, part: str) -> UPath:
        return self._folder / delivery.folder / f"{part}.parquet"

    def pieces(self, delivery_id: str, delivery: Delivery, part: str) -> list[Piece]:
        file, rows = str(self.part_file(delivery, part)), delivery.rows[part]
        return [
            Piece(delivery_id, delivery.name, file, delivery.reading, offset, min(PIECE_ROWS, rows - offset))
            for offset in range(0, rows, PIECE_ROWS)
        ]

    def deposit(self, parts: Path) -> str:
        """Moves a local folder of parts into the archive, under a new name that it returns."""
        name = secrets.token_hex(8)
        target = self._folder / name
        target.mkdir(parents=True, exist_ok=True)
        for part in parts.glob("*.parquet"):
            if is_local(self._folder):
                # The source file may be deleted once the state lists the delivery.
                with part.open("rb+") as file:
                    os.fsync(file.fileno())
                shutil.move(part, (target / part.name).path)
            else:
                target.fs.put_file(str(part), (target / part.name).path)
        return name

    def sweep(self, state: State) -> None:
        """Deletes staged files, and archive folders that the state does not list. Needs the lock."""
        archive, listed = self._folder, {delivery.folder for delivery in state.deliveries.values()}
        if archive.exists():
            for folder in list(archive.iterdir()):
                if folder.name not in listed and folder.is_dir():
                    remove_folder(folder)

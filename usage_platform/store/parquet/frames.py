"""Users' own frames in the local store: `own-assets/<name>/<day>.parquet`, or `all.parquet`."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

import polars as pl

from usage_platform.core.errors import StoreError
from usage_platform.core.paths import AnyPath
from usage_platform.store.disk import explaining_a_full_disk
from usage_platform.store.frames import FrameStore, Notify

_WHOLE = "all"


class ParquetFrames(FrameStore):
    """A file is replaced by a rename, so no lock is needed."""

    def __init__(self, root: AnyPath) -> None:
        # No table's name has a hyphen.
        self._folder = Path(str(root)) / "own-assets"

    def place(self, name: str) -> str:
        return str(self._folder / name)

    def replace(self, name: str, rows: pl.DataFrame, notify: Notify) -> None:
        self._write(name, _WHOLE, rows)

    def replace_days(self, name: str, column: str, days: Mapping[date, pl.DataFrame], notify: Notify) -> None:
        for day, rows in days.items():
            self._write(name, str(day), rows)

    def scan(self, name: str, days: Sequence[date] | None) -> pl.LazyFrame:
        stored = {file.stem: file for file in sorted((self._folder / name).glob("*.parquet"))}
        if not stored:
            raise StoreError(f"{self.place(name)} holds nothing yet. Materialize that asset first.")
        wanted = [_WHOLE] if days is None and _WHOLE in stored else stored if days is None else map(str, days)
        scans = [pl.scan_parquet(stored[part], glob=False) for part in wanted if part in stored]
        if not scans:
            return pl.scan_parquet(max(stored.values()), glob=False).clear()
        return pl.concat(scans, how="diagonal_relaxed")

    def _write(self, name: str, part: str, rows: pl.DataFrame) -> None:
        draft = self._folder / name / f".{part}.{secrets.token_hex(4)}.new"
        try:
            with explaining_a_full_disk(draft.parent):
                rows.lazy().sink_parquet(draft, sync_on_close="data", mkdir=True)
            draft.replace(draft.with_name(f"{part}.parquet"))
        finally:
            draft.unlink(missing_ok=True)

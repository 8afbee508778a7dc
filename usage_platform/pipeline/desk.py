"""Where a run puts the days it computes, and finds the earlier ones that it builds on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl
from upath import UPath

from usage_platform.config import Config
from usage_platform.core.hit import flatten, nest
from usage_platform.pipeline.stager import Stager
from usage_platform.store.files import ALL_SAMPLES, part_name, samples_of, scan_files
from usage_platform.tables.spec import Table

# Parquet files by table and day.
Files = dict[str, dict[date, list[str]]]
# Per table. Beyond it, earlier days are read from their files, so memory does not follow history.
MEMORY_ROWS = 500_000
_MAX_CHUNKS = 8


@dataclass
class _Recent:
    """A table's latest days, one after another in one frame."""

    frame: pl.DataFrame
    rows: dict[date, int] = field(default_factory=dict)

    def add(self, day: date, frame: pl.DataFrame, limit: int) -> None:
        self.rows[day] = frame.height
        kept = sum(self.rows.values())
        while len(self.rows) > 1 and (kept > limit or not limit):
            kept -= self.rows.pop(next(iter(self.rows)))
        self.frame = pl.concat([self.frame.tail(kept - frame.height), frame]) if len(self.rows) > 1 else frame
        if len(self.rows) > 1 and self.frame.n_chunks() > _MAX_CHUNKS and frame.height < limit // 100:
            self.frame = self.frame.rechunk()

    def take(self, days: Sequence[date]) -> pl.DataFrame:
        """`days` are consecutive."""
        skipped = sum(rows for day, rows in self.rows.items() if day < days[0])
        return self.frame.slice(skipped, sum(self.rows[day] for day in days))


class Desk:
    """Serves the clients of `samples`. Frames are flat."""

    def __init__(
        self, config: Config, folder: UPath, files: Files, stager: Stager, samples: range = ALL_SAMPLES
    ) -> None:
        self._config, self._folder, self._stager, self._samples = config, folder, stager, samples
        self._files = files
        self._recent: dict[str, _Recent] = {}
        self.written: Files = {}
        self.rows: dict[tuple[str, date], int] = {}

    def put(self, table: Table, day: date, frame: pl.DataFrame, *, write: bool = True) -> None:
        """Checks a day and stages it."""
        file = self._folder / table.name / str(day) / part_name(self._samples)
        self._stager.submit(table, day, frame, file if write else None)
        self.rows[table.name, day] = frame.height
        if write:
            for files in (self._files, self.written):
                files.setdefault(table.name, {})[day] = [str(file)]

    def wait(self, table: Table) -> None:
        """Until the table's last day is written."""
        self._stager.wait(table.name)

    def remember(self, table: Table, day: date, frame: pl.DataFrame, *, only_latest: bool = False) -> None:
        """Spares later days from reading this one back."""
        recent = self._recent.setdefault(table.name, _Recent(frame))
        recent.add(day, frame, 0 if only_latest else MEMORY_ROWS)

    def preload(self, table: Table, days: Sequence[date]) -> None:
        """Reads stored days once, for a run that would read them for each of its days."""
        frame = self.scan(table, days).collect().rechunk()
        rows = dict(frame.group_by(table.day_column).len().rows())
        self._recent[table.name] = _Recent(frame, {day: rows.get(day, 0) for day in days})

    def scan(self, table: Table, days: Sequence[date]) -> pl.LazyFrame:
        """Consecutive days, in order, with the columns that today's settings give the table."""
        recent = self._recent.get(table.name)
        held = [day for day in days if recent and day in recent.rows]
        stored = self._files.get(table.name, {})
        files = [
            file for day in days[: len(days) - len(held)] for file in stored[day] if self._may_hold(file)
        ]
        frames = []
        if files or not held:
            empty = pl.DataFrame(schema=table.dtypes(self._config))
            # Only a table's last day can still be on its way to the disk.
            if not held and max(self.written.get(table.name, ()), default=None) in days:
                self.wait(table)
            frame = flatten(scan_files(files, nest(empty).schema)) if files else empty.lazy()
            frame = table.conform(frame, self._config)
            if self._samples != ALL_SAMPLES:
                frame = frame.filter(pl.col("sample_id").is_between(self._samples[0], self._samples[-1]))
            frames.append(frame)
        if recent and held:
            frames.append(recent.take(held).lazy())
        return pl.concat(frames)

    def _may_hold(self, file: str) -> bool:
        samples = samples_of(file)
        return samples[0] <= self._samples[-1] and samples[-1] >= self._samples[0]

"""Where a run puts the days it computes, and finds the earlier ones that it builds on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from usage_platform.core.days import DAY
from usage_platform.core.hit import flatten, is_open_field, nest
from usage_platform.pipeline.context import BuildContext
from usage_platform.pipeline.writer import BackgroundWriter
from usage_platform.store.files import ALL_SAMPLES, part_name, parts_of, samples_of, scan_files, write_file
from usage_platform.tables.client_past import samples_of_rows
from usage_platform.tables.table import ALL_DAYS, Table

# Parquet files by table and day.
Files = dict[str, dict[date, list[str]]]
# Per table. Beyond it, earlier days are read from their files, so memory does not follow history.
MEMORY_ROWS = 500_000
_MAX_CHUNKS = 8


@dataclass
class Written:
    """The days that have been staged. Those of a table that is only checked have rows and no files."""

    files: Files = field(default_factory=dict)
    rows: dict[tuple[str, date], int] = field(default_factory=dict)

    @classmethod
    def join(cls, shards: Sequence["Written"]) -> "Written":
        joint = cls()
        for shard in shards:
            for place, rows in shard.rows.items():
                joint.rows[place] = joint.rows.get(place, 0) + rows
            for table, days in shard.files.items():
                for day, files in days.items():
                    joint.files.setdefault(table, {}).setdefault(day, []).extend(files)
        return joint

    def update(self, later: "Written") -> None:
        self.rows |= later.rows
        for table, days in later.files.items():
            self.files.setdefault(table, {}).update(days)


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
        """The rows of consecutive days."""
        skipped = sum(rows for day, rows in self.rows.items() if day < days[0])
        return self.frame.slice(skipped, sum(self.rows[day] for day in days))


class DayCache:
    """Serves the clients of `samples`, to the day's pass or to one `follower`. Frames are flat."""

    def __init__(
        self,
        context: BuildContext,
        files: Files,
        writer: BackgroundWriter,
        samples: range = ALL_SAMPLES,
        *,
        follower: Table | None = None,
        is_for_one_day: bool = False,
    ) -> None:
        self._is_for_one_day = is_for_one_day
        self._context, self._writer, self._samples, self._follower = context, writer, samples, follower
        # A copy, since a worker may run several shards at once, and each adds its own files.
        self._files = {table: dict(days) for table, days in files.items()}
        catalog = context.catalog
        readers = [follower] if follower else catalog.day_pass
        self._look_backs = {table.name: catalog.look_back(table.name, readers) for table in catalog.daily}
        self._recent: dict[str, _Recent] = {}
        # By table: the first day that a frame covers, and the days from then on as `condense` folds them.
        self._condensed: dict[str, tuple[date, pl.DataFrame]] = {}
        # By table: the day that is folded in next. Steps of that day may still look back past it.
        self._unfolded: dict[str, tuple[date, pl.DataFrame]] = {}
        self.written = Written()

    @property
    def rows(self) -> dict[tuple[str, date], int]:
        return self.written.rows

    def put(self, table: Table, day: date, frame: pl.DataFrame, fields: Collection[str] = ()) -> None:
        """Checks a day and stages it. Hits get a column for each of the day's `fields`."""
        is_written = table.name not in self._context.unwritten
        folder = self._context.folder / table.name / str(day)
        apart = frame[table.led_by].count() if table.led_by else 0
        parts = parts_of(self._samples, frame.height, apart) if is_written else {}
        files = {folder / name: rows for name, rows in parts.items()}
        self._writer.submit(
            table, frame, files, fields, is_read_often=self._context.catalog.is_read_often(table.name)
        )
        staged = {table.name: {day: list(map(str, files))}} if files else {}
        self.add(Written(staged, {(table.name, day): frame.height}))

    def put_draft(self, table: Table, day: date, frame: pl.DataFrame) -> None:
        """Keeps a day that the next one will revise. It needs a file only if it must outlive this object."""
        if self._is_for_one_day:
            file = self._context.folder / f"{table.name}.draft" / str(day) / part_name(self._samples)
            write_file(frame, file, is_read_often=True)
            self.add(Written({table.name: {day: [str(file)]}}))

    def add(self, written: Written) -> None:
        """Takes note of staged days."""
        self.written.update(written)
        for table, days in written.files.items():
            self._files.setdefault(table, {}).update(days)

    def files_per_client(self) -> Files:
        """What a shard can need."""
        catalog = self._context.catalog
        return {
            name: days
            for name, days in self._files.items()
            if catalog[name].per_client and self._look_backs[name]
        }

    def wait(self, table: Table) -> None:
        """Waits until the table's last day is written."""
        self._writer.wait(table.name)

    def remember(self, table: Table, day: date, frame: pl.DataFrame) -> None:
        """Spares the later days that look back at this one from reading it."""
        look_back = self._look_backs[table.name]
        if not look_back or self._is_for_one_day or self._follower:
            return
        frame = frame.select(table.carried) if table.carried else frame
        self._recent.setdefault(table.name, _Recent(frame)).add(day, frame, MEMORY_ROWS * (look_back > 1))
        if table.condense and look_back == ALL_DAYS and day != self._context.last_day:
            self._fold(table, day - DAY)
            self._unfolded[table.name] = day, frame

    def _fold(self, table: Table, until: date) -> None:
        if table.condense and table.name in self._unfolded and self._unfolded[table.name][0] <= until:
            day, frame = self._unfolded.pop(table.name)
            since, past = self._condensed.pop(table.name, (day, frame.clear()))
            condensed = table.condense(past, frame) if frame.height else past
            if condensed.height <= MEMORY_ROWS:
                self._condensed[table.name] = since, condensed

    def preload(self, table: Table, days: Sequence[date]) -> None:
        """Reads stored days once, for a run that would read them for each of its days."""
        frame = self._read(table, days).collect().rechunk()
        rows = dict(frame.group_by(table.day_column).len().rows())
        frame = frame.select(table.carried) if table.carried else frame
        self._recent[table.name] = _Recent(frame, {day: rows.get(day, 0) for day in days})

    def history(self, table: Table, days: Sequence[date]) -> pl.LazyFrame:
        """Like `scan`, but all of a table's days so far may come condensed."""
        self._fold(table, max(days, default=date.min))
        if table.name not in self._condensed or days[0] != self._context.first_day:
            return self.scan(table, days)
        since, condensed = self._condensed[table.name]
        if earlier := [day for day in days if day < since]:
            return pl.concat([self.scan(table, earlier), condensed.lazy()])
        return condensed.lazy()

    def scan(self, table: Table, days: Sequence[date]) -> pl.LazyFrame:
        """Consecutive days, in order, with the columns that today's settings give the table."""
        recent = self._recent.get(table.name)
        held = [day for day in days if recent and day in recent.rows]
        frames = []
        if not held or len(held) < len(days):
            # Only a table's last day can still be on its way to the disk.
            if not held and max(self.written.files.get(table.name, ()), default=None) in days:
                self.wait(table)
            frame = self._read(table, days[: len(days) - len(held)])
            frames.append(frame.select(table.carried) if table.carried and not self._follower else frame)
        if recent and held:
            frames.append(recent.take(held).lazy())
        return pl.concat(frames)

    def _read(self, table: Table, days: Sequence[date]) -> pl.LazyFrame:
        """A day from before the table existed has no files, and no rows."""
        dtypes, stored = dict(table.dtypes), self._files.get(table.name, {})
        if table.is_open and self._follower:
            dtypes |= dict.fromkeys(filter(is_open_field, sorted(self._follower.fields)), pl.String())
        own = set(self._samples)
        files = [file for day in days for file in stored.get(day, ()) if not own.isdisjoint(samples_of(file))]
        empty = pl.DataFrame(schema=dtypes)
        frame = flatten(scan_files(files, nest(empty).schema)) if files else empty.lazy()
        if "client_id" in dtypes and not all(own.issuperset(samples_of(file)) for file in files):
            has_samples = "sample_id" in dtypes and table.name not in self._context.catalog.user_tables
            sample = (
                pl.col("sample_id")
                if has_samples
                else pl.col("client_id").map_batches(samples_of_rows, pl.Int32, is_elementwise=True)
            )
            frame = frame.filter(sample.is_between(self._samples[0], self._samples[-1]))
        return frame.select(dtypes.keys()) if self._follower else table.conform(frame)

"""Sorts a stream of rows into one Parquet file per day, in bounded memory."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from usage_platform.core.hit import TIMESTAMP
from usage_platform.sources import limits
from usage_platform.sources.json import parsed_copy
from usage_platform.sources.limits import MB, Refusal
from usage_platform.sources.reading import PARSED, ROW, UNDATED

BUFFER_BYTES = 384 * MB
PINNED_BYTES = 96 * MB
OPEN_FILES = 64
GROUP_BYTES = 32 * MB
# Many small row groups are slow to read, and their footer grows in memory.
GROUP_ROWS = 5_000
_DAY = "\0day"
_PLAIN_TYPES = (pl.String, pl.Int64, pl.UInt64, pl.Float64, pl.Boolean, TIMESTAMP)
_SAMPLE_ROWS = 2_000


def bytes_of(rows: pl.DataFrame) -> int:
    # The estimate leaves out the 16 bytes that every text cell takes, even an empty one.
    return int(rows.estimated_size()) + 16 * rows.width * rows.height


def _as_arrow(rows: pl.DataFrame) -> pa.Table:
    """Text is not copied, except within lists, where Arrow's writer cannot take it as polars holds it."""
    levels = {True: pl.CompatLevel.oldest(), False: pl.CompatLevel.newest()}
    return pa.table({each.name: each.to_arrow(compat_level=levels[each.dtype.is_nested()]) for each in rows})


def _copy(values: pl.Series) -> pl.Series:
    is_text = values.dtype == pl.String or values.name == PARSED
    return (
        pl.Series(values.name, values.to_arrow(compat_level=pl.CompatLevel.oldest())) if is_text else values
    )


def _repeating(rows: pl.DataFrame) -> list[str]:
    """The Parquet columns that are worth a dictionary. One of unique values takes time and saves nothing."""
    sample = rows.drop(PARSED, strict=False).head(_SAMPLE_ROWS)
    found = [each.name for each in sample if each.drop_nulls().n_unique() <= 0.9 * each.count()]
    return [*found, f"{PARSED}.list.element.key", f"{PARSED}.list.element.value"]


class Parts:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._parts: dict[str, _Part] = {}
        self._held_bytes = 0
        # Of the batches whose text the held rows may still point into.
        self._pinned_bytes = 0

    @property
    def rows(self) -> dict[str, int]:
        return {name: part.rows for name, part in self._parts.items()}

    def add(self, rows: pl.DataFrame, days: pl.Series) -> None:
        distinct = days.unique()
        if len(self._parts) > limits.DAYS or distinct.len() > limits.DAYS:
            raise Refusal(
                f"its times fall on over {limits.DAYS:,} days, which is the limit. Check its time column."
            )
        groups = {(distinct[0],): rows}
        if distinct.len() > 1:
            groups = rows.with_columns(days.alias(_DAY)).partition_by(_DAY, include_key=False, as_dict=True)
        for (day,), group in groups.items():
            name = UNDATED if day is None else day.isoformat()
            if name not in self._parts:
                self._parts[name] = _Part(self._scratch / name)
            part = self._parts[name]
            self._held_bytes -= part.held_bytes
            part.hold(group)
            if part.held_bytes > GROUP_BYTES:
                part.append_held(self._may_open())
            self._held_bytes += part.held_bytes
        self._pinned_bytes += bytes_of(rows)
        if self._pinned_bytes > PINNED_BYTES:
            for part in self._parts.values():
                part.copy_held()
            self._pinned_bytes = 0
        if self._held_bytes > BUFFER_BYTES:
            self._make_room()

    def write(self, into: Path) -> None:
        # Polars spreads one large part over the cores by itself.
        is_large = any(part.spilled for part in self._parts.values())
        with ThreadPoolExecutor(1 if is_large else pl.thread_pool_size()) as threads:
            list(threads.map(lambda name: self._parts[name].finish(into / f"{name}.parquet"), self._parts))

    def close(self) -> None:
        """Forgets all rows."""
        for part in self._parts.values():
            part.close()
        self._parts, self._held_bytes = {}, 0

    def _may_open(self) -> bool:
        return sum(part.is_open for part in self._parts.values()) < OPEN_FILES

    def _make_room(self) -> None:
        for part in self._parts.values():
            if not part.held:
                part.close()
        for part in self._parts.values():
            if part.held and not part.append_held(may_open=False):
                part.spill()
        self._held_bytes = 0


class _Part:
    """Its rows are those of the head, a Parquet file that grows, then the spilled ones, then the held ones.

    Most parts of a large text file fit their head, and so are encoded only once.
    """

    def __init__(self, stem: Path) -> None:
        self.rows = 0
        self.held: list[pl.DataFrame] = []
        self.held_bytes = 0
        self._copied = 0  # of the held frames
        self.spilled: list[Path] = []
        self._head = stem.with_suffix(".head")
        self._head_schema = pl.Schema()
        self._head_groups = 0
        self._filled: set[str] = set()
        self._writer: pq.ParquetWriter | None = None

    @property
    def is_open(self) -> bool:
        return self._writer is not None

    def hold(self, rows: pl.DataFrame) -> None:
        if self._head.stem == UNDATED:
            # Only its line can tell why a row is no hit.
            rows = rows.drop(parsed_copy.column_names(rows.schema))
        rows = rows.drop(name for name in parsed_copy.unfilled(rows) if name not in self._filled)
        self._filled.update(rows.columns)
        self.held.append(rows)
        self.rows += rows.height
        self.held_bytes += bytes_of(rows)

    def copy_held(self) -> None:
        """Gives the held rows text of their own. Until then, a few rows keep all of their batch in memory."""
        if shared := self.held[self._copied :]:
            rows = pl.concat(shared, how="diagonal_relaxed")
            self.held[self._copied :] = [pl.DataFrame([_copy(each) for each in rows])]
            self._copied += 1

    def append_held(self, may_open: bool) -> bool:
        """Moves the held rows to the head, and returns whether it could."""
        schema = pl.concat(self.held, how="diagonal_relaxed").schema
        # Arrow lacks some of polars' types.
        is_plain = all(dtype in _PLAIN_TYPES or name == PARSED for name, dtype in schema.items())
        is_new = may_open and is_plain and not self._head_groups and not self.spilled
        # The first and the last group of a day may be short.
        is_dense = self.rows >= GROUP_ROWS * (self._head_groups - 1)
        if not (is_new or (self.is_open and is_dense and schema == self._head_schema)):
            return False
        rows = self._take()
        table = _as_arrow(rows)
        self._writer = self._writer or pq.ParquetWriter(
            self._head,
            table.schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=_repeating(rows),
            write_statistics=False,
            store_schema=False,
        )
        self._writer.write_table(table)
        self._head_schema = schema
        self._head_groups += 1
        return True

    def spill(self) -> None:
        self.close()
        self.spilled.append(self._head.with_suffix(f".{len(self.spilled)}.arrow"))
        self._take().write_ipc(self.spilled[-1], compression="lz4")

    def finish(self, target: Path) -> None:
        rest = [pl.scan_ipc(file, glob=False) for file in self.spilled]
        if self.held and not self.append_held(may_open=False):
            rest.append(self._take().lazy())
        self.close()
        if not rest:
            self._head.replace(target)
            return
        head = [pl.scan_parquet(self._head, glob=False, hive_partitioning=False)] if self._head_groups else []
        whole = pl.concat([*head, *rest], how="diagonal_relaxed")
        whole.sink_parquet(target, compression_level=1, statistics=False)
        for file in (self._head, *self.spilled):
            file.unlink(missing_ok=True)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def _take(self) -> pl.DataFrame:
        rows = pl.concat(self.held, how="diagonal_relaxed")
        self.held, self.held_bytes, self._copied = [], 0, 0
        return rows.sort(ROW) if self._head.stem == UNDATED else rows

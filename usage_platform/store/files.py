"""Reading and writing the Parquet files that all stores deal in."""

import io
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import polars as pl
from upath import UPath

from usage_platform.core.hit import flatten, nest
from usage_platform.core.paths import is_local

ALL_SAMPLES = range(100)
# A correction rewrites a file for one row, so a large day lies in several.
FILE_ROWS = 100_000
_FILES_AT_ONCE = 4
_ROWS_AT_ONCE = 500_000


def write_file(frame: pl.DataFrame | pl.LazyFrame, file: UPath, *, is_read_often: bool = False) -> None:
    """Writes a flat frame, nested, and through to the disk. Categorical columns are read back as text."""
    _sink(frame, file, is_read_often).collect(engine="streaming")


def write_files(frame: pl.DataFrame, files: Sequence[UPath], *, is_read_often: bool) -> None:
    """Writes a frame like `write_file`, in as many equal runs of rows as there are files."""
    rows = math.ceil(frame.height / len(files))
    runs = [(frame.slice(rows * number, rows), file) for number, file in enumerate(files)]
    for start in range(0, len(runs), _FILES_AT_ONCE):
        sinks = [_sink(run, file, is_read_often) for run, file in runs[start : start + _FILES_AT_ONCE]]
        pl.collect_all(sinks, engine="streaming")


def _sink(frame: pl.DataFrame | pl.LazyFrame, file: UPath, is_read_often: bool) -> pl.LazyFrame:
    return nest(frame.lazy()).sink_parquet(
        str(file),
        # LZ4 takes twice the room, and a third of the time to read.
        compression="lz4" if is_read_often else "zstd",
        compression_level=None if is_read_often else 1,
        statistics=False,
        metadata=_as_text(tuple(frame.collect_schema().items())),
        sync_on_close="data",
        mkdir=True,
        lazy=True,
    )


@lru_cache
def _as_text(schema: tuple[tuple[str, pl.DataType], ...]) -> dict[str, str] | None:
    """The footer of a file whose categorical columns, if any, were text. In Parquet they are the same."""
    if not any(isinstance(dtype, pl.Categorical) for _, dtype in schema):
        return None
    file = io.BytesIO()
    nest(pl.DataFrame(schema=dict(schema)).cast({pl.Categorical: pl.String})).write_parquet(file)
    return pl.read_parquet_metadata(io.BytesIO(file.getvalue()))


def part_name(samples: range) -> str:
    return f"part-{samples[0]:02}-{samples[-1]:02}.parquet"


def part_names(samples: range, rows: int) -> list[str]:
    """The files that so many rows of a shard's day are written to."""
    count = round(rows / FILE_ROWS)
    if count <= 1:
        return [part_name(samples)]
    return [part_name(samples).replace(".", f"-{number:03}.") for number in range(count)]


def samples_of(file: str) -> range:
    """The `sample_id`s that a file of a day can hold."""
    span = re.search(r"part-(\d\d)-(\d\d)(-\d+)?\.parquet$", file)
    return range(int(span[1]), int(span[2]) + 1) if span else ALL_SAMPLES


def scan_files(
    files: Sequence[str], schema: Mapping[str, pl.DataType] | None = None, *, file_column: str | None = None
) -> pl.LazyFrame:
    """Scans files whose columns may differ, as `schema` or else as the union of their columns."""
    return pl.scan_parquet(
        list(files),
        schema=pl.Schema(schema or union_schema(files)),
        glob=False,
        hive_partitioning=False,
        include_file_paths=file_column,
        missing_columns="insert",
        extra_columns="ignore",
        cast_options=pl.ScanCastOptions(missing_struct_fields="insert", extra_struct_fields="ignore"),
    )


def count_rows(files: Iterable[str]) -> int | None:
    """How many rows the files hold, having read every value. None if one is missing or damaged."""
    rows = 0
    try:
        for file in files:
            scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            length = scan.select(pl.len()).collect().item()
            rows += sum(
                scan.slice(start, _ROWS_AT_ONCE).collect().height for start in range(0, length, _ROWS_AT_ONCE)
            )
    except (FileNotFoundError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    return rows


def union_schema(files: Sequence[str]) -> pl.Schema:
    schemas = {tuple(pl.scan_parquet(file, glob=False).collect_schema().items()) for file in files}
    widest_first = sorted(schemas, key=lambda schema: (-len(str(schema)), str(schema)))
    frames = [flatten(pl.DataFrame(schema=dict(schema))) for schema in widest_first]
    return nest(pl.concat(frames, how="diagonal")).schema


def remove_folder(folder: UPath) -> None:
    if folder.exists():
        folder.fs.rm(folder.path, recursive=True)


@contextmanager
def scratch_folder(root: UPath) -> Iterator[Path]:
    """A local folder; inside the store if that is local, so that a crash leaves no hits elsewhere."""
    parent = Path(root.path) / "staging" if is_local(root) else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)

"""Reading and writing the Parquet files that all stores deal in."""

import io
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path

import polars as pl

from usage_platform.core import rare
from usage_platform.core.hit import RARE, flatten, nest
from usage_platform.core.paths import AnyPath, is_local

ALL_SAMPLES = range(100)
# A correction rewrites a file for one row, so a large day lies in several.
FILE_ROWS = 100_000
_FILES_AT_ONCE = 4
_CELLS_AT_ONCE = 25_000_000
# The rows of a group, unless polars is told otherwise.
_ROW_GROUP = 122_880
_CODED = (pl.Categorical, pl.Enum)


def rows_at_once(width: int) -> int:
    """How many rows of so many flat columns fit in a few hundred MB."""
    return _CELLS_AT_ONCE // max(width, 50)


def write_file(
    frame: pl.DataFrame | pl.LazyFrame,
    file: AnyPath,
    fields: Collection[str] = (),
    *,
    is_read_often: bool = False,
) -> None:
    """Writes a flat frame, nested, and through to the disk. Categorical columns are read back as text.

    Pairs of rare properties become columns, and beside them each property among `fields` gets one.
    """
    if isinstance(frame, pl.DataFrame):
        frame = rare.spread(frame, fields, as_enums=True)
    _sink(frame, file, is_read_often).collect(engine="streaming")


def write_files(
    frame: pl.DataFrame, files: Mapping[AnyPath, int], fields: Collection[str] = (), *, is_read_often: bool
) -> None:
    """Writes a frame like `write_file`, so many of its rows to each of the files in turn."""
    starts = accumulate(files.values(), initial=0)
    runs = [
        (frame.slice(start, rows), file) for (file, rows), start in zip(files.items(), starts, strict=False)
    ]
    if RARE in frame:
        # One file is spread, which takes one core, while another is encoded.
        write = partial(write_file, fields=fields, is_read_often=is_read_often)
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(write, (run for run, _ in runs), files))
        return
    for start in range(0, len(runs), _FILES_AT_ONCE):
        sinks = [_sink(run, file, is_read_often) for run, file in runs[start : start + _FILES_AT_ONCE]]
        pl.collect_all(sinks, engine="streaming")


def _sink(frame: pl.DataFrame | pl.LazyFrame, file: AnyPath, is_read_often: bool) -> pl.LazyFrame:
    schema = frame.collect_schema()
    texts = tuple((name, pl.String() if dtype in _CODED else dtype) for name, dtype in schema.items())
    return nest(frame.lazy()).sink_parquet(
        str(file),
        # Such tables are mostly ids and times, of which a quick codec saves only a tenth.
        compression="uncompressed" if is_read_often else "zstd",
        compression_level=None if is_read_often else 1,
        statistics=False,
        row_group_size=rows if (rows := rows_at_once(len(schema))) < _ROW_GROUP else None,
        # In Parquet, coded text is the same as any.
        metadata=_footer(texts) if any(dtype in _CODED for dtype in schema.values()) else None,
        sync_on_close="data",
        mkdir=True,
        lazy=True,
    )


@lru_cache
def _footer(schema: tuple[tuple[str, pl.DataType], ...]) -> dict[str, str]:
    file = io.BytesIO()
    nest(pl.DataFrame(schema=dict(schema))).write_parquet(file)
    return pl.read_parquet_metadata(io.BytesIO(file.getvalue()))


def part_name(samples: range) -> str:
    return f"part-{samples[0]:02}-{samples[-1]:02}.parquet"


def parts_of(samples: range, rows: int, apart: int = 0) -> dict[str, int]:
    """The files for so many rows of a shard's day, each with its share of them.

    If it takes several, the first so many rows are kept `apart` from the rest.
    """
    if round(rows / FILE_ROWS) <= 1:
        return {part_name(samples): rows}
    shares = []
    for each in filter(None, (apart, rows - apart)):
        count = max(round(each / FILE_ROWS), 1)
        shares += [(each + number) // count for number in range(count)]
    return {part_name(samples).replace(".", f"-{number:03}."): each for number, each in enumerate(shares)}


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


def files_with(files: Sequence[str], schema: Mapping[str, pl.DataType], test: pl.Expr) -> list[str]:
    """Those of the files in which some row meets the test, in their order. Reads only the test's columns."""
    if not files:
        return []
    rows = scan_files(files, schema, file_column="#file").filter(test)
    found = set(rows.select(pl.col("#file").unique()).collect().to_series())
    return [file for file in files if file in found]


def count_rows(files: Iterable[str]) -> int | None:
    """How many rows the files hold, having read every value. None if one is missing or damaged."""
    try:
        return sum(sum(map(len, _slices(file))) for file in files)
    except (FileNotFoundError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None


def read_file(file: str) -> pl.DataFrame:
    """A file's rows, flat, and with its rare properties as pairs if they are many."""
    slices = (rare.concat([flatten(rows)]) for rows in _slices(file))
    return rare.concat(list(slices))


def join_files(files: Sequence[str], shape: Callable[[pl.LazyFrame], pl.LazyFrame], target: Path) -> None:
    """Writes the files' rows to one. `shape` takes them flat, and gives them as they are written."""
    rows = shape(flatten(scan_files(files)))
    step = rows_at_once(len(flatten(rows).collect_schema()))
    if step >= _ROW_GROUP:
        rows.sink_parquet(target, compression="zstd", compression_level=1)
        return
    import pyarrow.parquet as pq

    # Polars streams many groups of rows at once, however wide they are.
    schema = rows.clear().collect().to_arrow().schema
    with pq.ParquetWriter(target, schema, compression="zstd", compression_level=1) as writer:
        for file in files:
            for part in _slices(file):
                for each in part.iter_slices(step):
                    writer.write_table(shape(flatten(each).lazy()).collect().to_arrow())


def _slices(file: str) -> Iterator[pl.DataFrame]:
    scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    length, step = scan.select(pl.len()).collect().item(), rows_at_once(len(flatten(scan).collect_schema()))
    return (scan.slice(start, step).collect() for start in range(0, max(length, 1), step))


def union_schema(files: Sequence[str]) -> pl.Schema:
    schemas = {tuple(pl.scan_parquet(file, glob=False).collect_schema().items()) for file in files}
    widest_first = sorted(schemas, key=lambda schema: (-len(str(schema)), str(schema)))
    frames = [flatten(pl.DataFrame(schema=dict(schema))) for schema in widest_first]
    return nest(pl.concat(frames, how="diagonal")).schema


def remove_folder(folder: AnyPath) -> None:
    if not folder.exists():
        return
    if isinstance(folder, Path):
        shutil.rmtree(folder)
    else:
        folder.fs.rm(folder.path, recursive=True)


@contextmanager
def scratch_folder(root: AnyPath) -> Iterator[Path]:
    """A local folder; inside the store if that is local, so that a crash leaves no hits elsewhere."""
    parent = Path(str(root)) / "staging" if is_local(root) else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)

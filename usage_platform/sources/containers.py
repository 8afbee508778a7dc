"""Opens a file of any kind as batches of rows, by its content and whatever its name."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from usage_platform.sources import limits, text, zips
from usage_platform.sources.formats import snowplow
from usage_platform.sources.json import ndjson
from usage_platform.sources.limits import Refusal
from usage_platform.sources.logs import lines as log_lines
from usage_platform.sources.reading import JSON_LINE, LOG_LINE, MALFORMED, RESERVED, ROW, SEPARATOR
from usage_platform.sources.values.series import DataType

_BATCH_ROWS = 250_000
_START_BYTES = 1 << 18
_PARQUET = b"PAR1"


@dataclass(frozen=True)
class Container:
    batches: Callable[[], Iterator[pl.DataFrame]]
    # The column names, where they are known before the rows are read.
    names: Sequence[str] | None = None
    parquet: Path | None = None


def open_file(
    file: Path,
    scratch: Path,
    encoding: str,
    is_header: Callable[[Sequence[str]], bool],
    is_log: bool = False,
    on_read: text.OnRead | None = None,
) -> Container:
    """With `is_log`, text that is neither JSON nor a table with a header is lines of a log."""
    open_plain = partial(_open_plain, encoding=encoding, is_header=is_header, is_log=is_log, on_read=on_read)
    if not zips.is_zip(file):
        start = text.unpacked_head(file, _START_BYTES)
        is_plain = text.is_plain(start, encoding) and not start.startswith(_PARQUET)
        # Lines of JSON are read in one pass, and so are unpacked on the way.
        if is_plain and ndjson.is_lines(start.removeprefix(text.BOM)):
            return Container(partial(text.lines, file, JSON_LINE, on_read))
        return open_plain(file, scratch)
    members = zips.members(file)
    if len(members) == 1:
        return open_plain(zips.extract(file, members[0], scratch), scratch)
    return Container(partial(_zipped_batches, file, members, scratch, open_plain, is_header))


def _zipped_batches(
    file: Path,
    members: Sequence[str],
    scratch: Path,
    open_plain: Callable[[Path, Path], Container],
    is_header: Callable[[Sequence[str]], bool],
) -> Iterator[pl.DataFrame]:
    """The rows of one file after another, numbered through."""
    before, unpacked, kinds = 0, 0, set[tuple[bool, ...]]()
    headers = set[bool]()
    for member in members:
        with TemporaryDirectory(dir=scratch) as folder, zips.blamed(member):
            last = 0
            opened = open_plain(zips.extract(file, member, Path(folder)), Path(folder))
            if opened.names and not opened.parquet:
                headers.add(is_header(opened.names))
            if len(headers) > 1:
                raise Refusal(
                    "it lacks the column of the time or the client, or the files before it do. Unpack the "
                    "archive, and deliver the files of hits alone."
                )
            unpacked += max(each.stat().st_size for each in Path(folder).iterdir())
            limits.check_expansion(unpacked, file.stat().st_size)
            for rows in (batch for batch in opened.batches() if batch.height):
                kinds.add((JSON_LINE in rows, LOG_LINE in rows, SEPARATOR in rows or MALFORMED in rows))
                if len(kinds) > 1:
                    raise Refusal("it is another kind of file than those before it. Unpack the archive.")
                last = max(last, rows.select(pl.max(ROW)).item())
                yield rows.with_columns(pl.col(ROW) + before)
            before += last


def _open_plain(
    file: Path,
    scratch: Path,
    *,
    encoding: str,
    is_header: Callable[[Sequence[str]], bool],
    is_log: bool,
    on_read: text.OnRead | None,
) -> Container:
    file = text.decompressed(file, scratch)
    if text.head(file, 4) == _PARQUET:
        rows = scan_parquet(file)
        names = leaf_names(rows.collect_schema())
        own = {name: f"{name}_" for name in rows.collect_schema() if name in RESERVED}
        return Container(partial(parquet_batches, rows.rename(own)), names, None if own else file)

    file = text.as_utf8(file, encoding, scratch)
    start = text.head(file, _START_BYTES).removeprefix(text.BOM)
    if not start.strip() and file.stat().st_size < _START_BYTES:
        return Container(lambda: iter(()))
    if ndjson.is_json(start):
        return Container(partial(ndjson.read, file))
    first_lines = start.decode(errors="replace").lstrip().splitlines()[:20]
    is_table = any(is_header(re.split(r"[,;\t|]", line)) for line in first_lines[:1])
    if not is_table and not snowplow.is_enriched_tsv(start) and (is_log or log_lines.is_log(first_lines)):
        return Container(partial(log_lines.read, file, on_read))

    from usage_platform.sources.csv import bare, delimited, spaced

    if snowplow.is_enriched_tsv(start):
        return Container(partial(bare.read, file, snowplow.TSV_COLUMNS, on_read), snowplow.TSV_COLUMNS)
    file = spaced.as_tab_separated(file, scratch, is_header)
    layout = delimited.find_layout(file, scratch, is_header)
    file = delimited.with_plain_backslashes(file, layout, scratch)
    return Container(partial(delimited.read, file, layout), layout.names or None)


def scan_parquet(file: Path | str) -> pl.LazyFrame:
    with _damage_refused():
        rows = pl.scan_parquet(file, glob=False, hive_partitioning=False)
        rows.collect_schema()
    return rows


def parquet_batches(rows: pl.LazyFrame, first_row: int | None = 1) -> Iterator[pl.DataFrame]:
    """Numbers the rows from `first_row`, unless they have their numbers."""
    # Slices, since `collect_batches` reads gigabytes ahead of a slow consumer.
    for start in count(0, _BATCH_ROWS):
        with _damage_refused():
            batch = rows.slice(start, _BATCH_ROWS).collect()
        if first_row is not None and ROW not in batch:
            numbers = pl.int_range(batch.height, dtype=pl.Int64, eager=True) + (first_row + start)
            batch = batch.with_columns(numbers.alias(ROW))
        if batch.height:
            yield batch
        if batch.height < _BATCH_ROWS:
            return


@contextmanager
def _damage_refused() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0][:200]
        raise Refusal(
            f"its Parquet data is cut off or damaged, or has a type that polars lacks ({cause}). "
            "Export it again, with times in UTC and decimals of up to 38 digits."
        ) from error


def leaf_names(schema: pl.Schema) -> list[str]:
    """Also holds a Parquet file to the limits."""
    for name, dtype in schema.items():
        limits.check_nesting(_depth(dtype), f"column {name!r}")
    names = [leaf for name, dtype in schema.items() for leaf in _leaves(name, dtype)]
    limits.check_columns(len(names))
    return names


def _leaves(name: str, dtype: DataType) -> list[str]:
    if isinstance(dtype, pl.Struct):
        return [leaf for field in dtype.fields for leaf in _leaves(f"{name}.{field.name}", field.dtype)]
    return [name]


def _depth(dtype: DataType) -> int:
    if isinstance(dtype, pl.Struct):
        return 1 + max((_depth(field.dtype) for field in dtype.fields), default=0)
    return 1 + _depth(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else 0

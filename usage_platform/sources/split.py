"""Sorts a delivery's rows by day, unchanged."""

import re
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Semaphore
from typing import Any
from urllib.parse import unquote

import polars as pl

from usage_platform.config.source import Source
from usage_platform.core.errors import InputError
from usage_platform.sources import containers, float_ids
from usage_platform.sources.columns import holds, holds_pairs, key
from usage_platform.sources.hits import explain
from usage_platform.sources.json import parsed_copy
from usage_platform.sources.limits import MB, Refusal
from usage_platform.sources.logs import lines as log_lines
from usage_platform.sources.measures import MEASURES
from usage_platform.sources.parts import Parts, bytes_of
from usage_platform.sources.reading import FAULT, JSON_LINE, RESERVED, UNDATED, holds_lines
from usage_platform.sources.survey import Survey, none_is_a_hit
from usage_platform.sources.text import OnRead

# A file of this many rows and not one hit is being read the wrong way. Fewer may just be bad rows.
_HOPELESS_ROWS = 10
# Below this, reading all columns once is quicker than a first look at a few.
_SMALL_FILE_BYTES = 8 * MB
# Judging a batch takes 15 ms or more, however few rows it has.
BATCH_BYTES = 64 * MB
_SAMPLE_LINES = 2_000
_CORES = min(pl.thread_pool_size(), 4)
# Shared by all files that are read at once: more batches than cores only take more memory and time.
_FREE_CORE = Semaphore(_CORES)


@dataclass
class Split:
    """How a delivery was read, as JSON for `to_hits`, and the rows of each part: an ISO day or `undated`."""

    reading: dict[str, Any]
    rows: dict[str, int]
    properties: int = 0


def split_file(
    file: Path,
    source: Source,
    timezone: str,
    into: Path,
    *,
    name: str,
    on_read: OnRead | None = None,
    stop: Event | None = None,
) -> Split:
    """Writes `into/<part>.parquet` for each part. Folders in `name` such as `os=Linux` become columns.

    Once `stop` is set, it raises `CancelledError`.
    """
    survey = Survey(source, timezone, name)
    with scratch_for(name, into) as scratch, closing(Parts(scratch)) as parts:
        opened = containers.open_file(
            file,
            scratch,
            source.encoding,
            lambda names: not survey.missing(names),
            source.format == "access_log",
            on_read,
        )
        folders = _folder_columns(name, opened.names or ())
        if opened.names is not None:
            survey.check_header(opened.names, folders)
        unchanged = None if folders else opened.parquet
        is_large = unchanged is not None and unchanged.stat().st_size > _SMALL_FILE_BYTES
        if unchanged and is_large and (rows := _rows_if_one_day(unchanged, survey)):
            return _copy(unchanged, rows, survey, into)

        def batches() -> Iterator[pl.DataFrame]:
            for rows in opened.batches():
                if stop and stop.is_set():
                    raise CancelledError
                yield rows.with_columns(
                    pl.lit(value, pl.String).alias(column) for column, value in folders.items()
                )

        _sort(batches, survey, parts)
        if unchanged and len(parts.rows) == 1 and UNDATED not in parts.rows:
            return _copy(unchanged, parts.rows, survey, into)
        split = _write(parts, survey, into)
        if list(split.rows) == [UNDATED] and split.rows[UNDATED] >= _HOPELESS_ROWS:
            raise _hopeless(into / f"{UNDATED}.parquet", split.reading)
        return split


def split_parts(parts: Sequence[str], source: Source, timezone: str, into: Path, *, name: str) -> Split:
    """As `split_file`, from the Parquet files of one delivery: archived parts or a table's rows."""

    def batches() -> Iterator[pl.DataFrame]:
        first_row = 1
        for part in parts:
            rows = parsed_copy.without(containers.scan_parquet(part))
            survey.names.update(set(containers.leaf_names(rows.collect_schema())) - set(RESERVED))
            for batch in containers.parquet_batches(rows, first_row):
                first_row += batch.height
                yield log_lines.reopened(batch)

    survey = Survey(source, timezone, name)
    with scratch_for(name, into) as scratch, closing(Parts(scratch)) as days:
        _sort(batches, survey, days)
        return _write(days, survey, into)


@contextmanager
def scratch_for(name: str, parent: Path) -> Iterator[Path]:
    """A folder to work in, within which a fault of the delivery becomes an `InputError` with its name."""
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=parent, prefix=".reading-") as scratch:
        try:
            yield Path(scratch)
        except Refusal as refusal:
            raise InputError(f"Cannot read {name}: {refusal}") from None


def _sort(batches: Callable[[], Iterator[pl.DataFrame]], survey: Survey, parts: Parts) -> None:
    """Reads the batches again if only a later row showed how the dates are written."""

    def judge(copied: list[str] | None, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        with _FREE_CORE:
            return _judged(survey, copied, rows)

    def keep(judged: Future[tuple[pl.DataFrame, pl.Series]]) -> None:
        parts.add(*judged.result())

    # Reading, judging and writing each take one core, so they work on different batches at once.
    with ThreadPoolExecutor(_CORES) as judges, ThreadPoolExecutor(1) as writer:
        pending: deque[Future[None]] = deque()
        for number, rows in enumerate(_enlarged(batches())):
            if not number:
                copied = _copied_names(rows, survey)
            pending.append(writer.submit(keep, judges.submit(judge, copied, rows)))
            if len(pending) > _CORES:
                pending.popleft().result()
        for kept in pending:
            kept.result()
    if survey.conclude():
        parts.close()
        _sort(batches, survey, parts)


def _copied_names(first: pl.DataFrame, survey: Survey) -> list[str] | None:
    """The keys that get a column in the parsed copy, by a delivery's first batch. None if it gets no copy."""
    if not holds_lines(first.columns) or first.height < parsed_copy.LEAST_LINES:
        return None
    return parsed_copy.common_names(survey.parse(first.gather_every(first.height // _SAMPLE_LINES + 1)))


def _judged(survey: Survey, copied: list[str] | None, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The rows as they are archived, and their days."""
    if not holds_lines(rows.columns):
        return rows, survey.days(rows)
    parsed = survey.parse(rows)
    with_copy = rows.hstack(
        parsed_copy.as_columns(parsed, list(parsed.columns) if copied is None else copied)
    )
    days = survey.days(with_copy.with_columns(parsed.faults.alias(FAULT)))
    if copied is None:
        return rows, days
    if survey.form.has_copies and JSON_LINE in rows:
        with_copy = with_copy.with_columns(parsed_copy.digests(rows[JSON_LINE]))
    return with_copy, days


def _enlarged(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Joins neighbours that have the same columns."""
    for _, alike in groupby((rows for rows in batches if rows.height), lambda rows: rows.schema):
        gathered, size = [], 0
        for rows in alike:
            gathered.append(rows)
            size += bytes_of(rows)
            if size >= BATCH_BYTES:
                yield pl.concat(gathered)
                gathered, size = [], 0
        if gathered:
            yield pl.concat(gathered)


def _write(parts: Parts, survey: Survey, into: Path) -> Split:
    parts.write(into)
    return Split(asdict(survey.reading), dict(sorted(parts.rows.items())), survey.count_properties())


def _copy(file: Path, rows: dict[str, int], survey: Survey, into: Path) -> Split:
    (day,) = rows
    shutil.copyfile(file, into / f"{day}.parquet")
    return Split(asdict(survey.reading), rows, survey.count_properties())


def _rows_if_one_day(file: Path, survey: Survey) -> dict[str, int] | None:
    """Reads only the columns that judge a row, and stops at the first sign of a second part."""
    rows, inputs = containers.scan_parquet(file), survey.form.judged_inputs(*MEASURES)
    schema = rows.collect_schema()
    judged = [
        name
        for name in schema
        if holds(name, inputs)
        or holds_pairs(name, schema[name])
        or float_ids.may_be_rounded(name, schema[name], survey.form)
    ]
    rows, days, count = rows.select(pl.selectors.by_name(judged)), set(), 0
    for batch in containers.parquet_batches(rows, first_row=None):
        found = survey.days(batch)
        days |= {found.min(), found.max()}
        if found.null_count() or len(days) > 1:
            return None
        count += batch.height
    return {str(days.pop()): count} if count and not survey.conclude() else None


def _folder_columns(name: str, own: Sequence[str]) -> dict[str, str | None]:
    """The `key=value` folders of a hive-style path, unless the file has such a column itself."""
    taken = {*map(key, own), *map(key, RESERVED)}
    return {
        unquote(column): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for column, value in re.findall(r"([^/\\=]+)=([^/\\]*)(?=[/\\])", name)
        if key(unquote(column)) not in taken
    }


def _hopeless(undated: Path, reading: dict[str, Any]) -> Refusal:
    number, reason, _ = explain(containers.scan_parquet(undated).head(1).collect(), reading).row(0)
    undated.unlink()
    return Refusal(none_is_a_hit(number, reason))

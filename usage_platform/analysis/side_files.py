"""Reads the small files that users keep beside their hits: enrolments and lookups."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from usage_platform.config import Config
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import slug
from usage_platform.sources import containers
from usage_platform.sources.columns import Columns, key
from usage_platform.sources.limits import Refusal
from usage_platform.sources.reading import ROW


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Turns a reader's refusal into an error that names the file."""
    try:
        yield
    except Refusal as refusal:
        # The reader also offers settings of `source`, which do not apply to this file.
        cause = re.sub(r",? or set source\..*", ".", str(refusal))
        raise UsageError(f"{name}: {cause}") from None


def read_rows(file: Path, is_header: Callable[[Sequence[str]], bool]) -> pl.DataFrame:
    """The rows of a CSV, NDJSON or Parquet file, as the readers of hits open it."""
    if not file.is_file():
        raise Refusal("there is no such file. Give a CSV, NDJSON or Parquet file.")
    with TemporaryDirectory(prefix="usage-platform-") as scratch:
        opened = containers.open_file(file, Path(scratch), "utf-8", is_header)
        return pl.concat([pl.DataFrame(), *opened.batches()], how="diagonal_relaxed")


def cells_of(rows: pl.DataFrame) -> Columns:
    """The rows' values by column. Refuses a row that cannot be read."""
    cells = Columns(rows)
    if cells.faults is not None and (faulty := cells.faults.is_not_null().arg_true()).len():
        raise Refusal(f"row {rows[ROW][faulty[0]]}: {cells.faults[faulty[0]]}. Mend that row.")
    return cells


def read_lookup(name: str, config: Config) -> pl.DataFrame:
    """A file of `lookups`. As with a hit's properties, names are made plain and every value is text."""
    with blamed_on(f"the lookup `{name}`, {config.lookups[name]}"):
        rows = read_rows(Path(config.lookups[name]), lambda names: True)
        if rows.is_empty():
            raise Refusal("it has no rows.")
        cells = cells_of(rows)
        names = sorted(cells.names)
        if len(set(map(key, names))) < len(names):
            raise Refusal(f"its columns {', '.join(names)} need names that differ in more than spelling.")
    return pl.DataFrame({slug(name): cells.text(name) for name in names})

"""The values of a large delivery's lines, which the archive keeps beside them so that they are parsed once.

The lines are the truth. Whatever reads or rewrites delivered rows leaves the copy out, and lines without one
are parsed when their day is built.
"""

import polars as pl

from usage_platform.core import sparse
from usage_platform.sources.json.parsing import Parsed
from usage_platform.sources.reading import PARSED
from usage_platform.sources.values.series import nulls

LEAST_LINES = 5_000
# A key has a column if one line in so many fills it. The other values are pairs in the column `PARSED`.
_RAREST_COLUMN = 100
_PREFIX = f"{PARSED}."
_ANY_DIGESTS = f"{PARSED}_digests_"


def digests(lines: pl.Series) -> pl.Series:
    """A hash of each line, by which a build tells copies without reading the lines.

    Polars may hash otherwise in its next version, so the column is named after the hashes of known texts.
    """
    known = pl.Series(["a" * size for size in (1, 20, 200, 2000)]).hash().bitwise_xor()
    # Stripping copies all text.
    is_bare = (lines.str.starts_with("{") & lines.str.ends_with("}")).all()
    return (lines if is_bare else lines.str.strip_chars()).hash().alias(f"{_ANY_DIGESTS}{known!r}")


def digests_name() -> str:
    return digests(nulls(0)).name


def common_names(sample: Parsed) -> list[str]:
    return [name for name, each in sample.columns.items() if each.count() * _RAREST_COLUMN >= each.len()]


def as_columns(parsed: Parsed, names: list[str]) -> pl.DataFrame:
    """The same columns for any lines, so that the batches of a delivery can go into one file."""
    height = parsed.faults.len()
    rare = sparse.cells_of({name: values for name, values in parsed.columns.items() if name not in names})
    lists = sparse.as_lists(pl.concat([rare, parsed.cells]), height)
    return pl.DataFrame({PARSED: lists, **{_PREFIX + n: parsed.columns.get(n, nulls(height)) for n in names}})


def as_parsed(rows: pl.DataFrame) -> Parsed:
    """The values of rows that have the copy."""
    columns = {
        name.removeprefix(_PREFIX): rows[name].alias("") for name in rows.columns if name.startswith(_PREFIX)
    }
    return Parsed(columns, sparse.from_lists(rows[PARSED]), set(columns), nulls(rows.height))


def column_names(schema: pl.Schema) -> list[str]:
    """Those of the copy, among the columns of archived rows."""
    own = [name for name in schema if name == PARSED or name.startswith((_PREFIX, _ANY_DIGESTS))]
    return own if PARSED in schema else []


def unfilled(rows: pl.DataFrame) -> list[str]:
    """The copy's columns without a value. Their names, which may be ids, stand in none of these lines."""
    return [name for name in column_names(rows.schema) if not rows[name].count()]


def without(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.drop(column_names(rows.collect_schema()))

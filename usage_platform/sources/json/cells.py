"""Cuts a few values out of lines of JSON with DuckDB, which passes over the rest far quicker than polars."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    import duckdb


def cut(lines: pl.Series, paths: Sequence[Sequence[str]]) -> list[pl.Series]:
    """For each path of keys, the JSON that each line has there."""
    pointers = ["".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path) for path in paths]
    cells = _select(lines, "json_extract(line, $1)::VARCHAR[]", pointers)
    return [cells.list.get(place) for place in range(len(paths))]


def are_valid(lines: pl.Series) -> pl.Series:
    return _select(lines, "json_valid(line)")


def _select(lines: pl.Series, expression: str, *parameters: object) -> pl.Series:
    import duckdb

    with _connection().cursor() as cursor:
        cursor.register("lines", lines.to_frame("line").to_arrow(compat_level=pl.CompatLevel.newest()))
        try:
            found = cursor.sql(f"SELECT {expression} FROM lines", params=parameters).to_arrow_table()
        except duckdb.InvalidInputException as error:
            raise pl.exceptions.ComputeError("malformed JSON") from error
    return pl.DataFrame(found).to_series().alias("")


@cache
def _connection() -> "duckdb.DuckDBPyConnection":
    """One of its own, since a program may have told the default one to give up the order of rows."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "arrow_large_buffer_size": True})

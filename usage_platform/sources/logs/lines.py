"""Cuts a log's lines into columns, each under the layout that it has. A line is archived as it stands."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from usage_platform.core import sparse
from usage_platform.sources import text
from usage_platform.sources.json.parsing import Parsed
from usage_platform.sources.logs import combined, custom, load_balancer, w3c
from usage_platform.sources.reading import FAULT, LOG_FIELDS, LOG_LINE, MALFORMED
from usage_platform.sources.values.series import first_of, label, only

_UNKNOWN = "malformed line: it has no known log layout. Name its layout as source.log_format"
_REQUEST = r"\b(GET|POST|HEAD|PUT|OPTIONS) \S+ HTTP/[0-9]"


def is_log(first_lines: list[str]) -> bool:
    """Whether a file that starts so is a log, in a known layout or not. A table of requests has a header."""
    if any(line.lower().startswith("#fields:") for line in first_lines):
        return True
    faults = parse(pl.DataFrame({LOG_LINE: first_lines}, {LOG_LINE: pl.String})).faults
    return faults.null_count() > 0 or any(re.search(_REQUEST, line) for line in first_lines[:1])


def read(file: Path, on_read: text.OnRead | None = None) -> Iterator[pl.DataFrame]:
    return w3c.with_fields(text.lines(file, LOG_LINE, on_read))


def reopened(rows: pl.DataFrame) -> pl.DataFrame:
    """Archived rows, with the lines that the first readers set aside as lines again."""
    if MALFORMED not in rows:
        return rows
    is_line = pl.col(FAULT).str.ends_with("combined log format")
    lines = pl.coalesce(pl.selectors.by_name(LOG_LINE, require_all=False), pl.when(is_line).then(MALFORMED))
    return rows.with_columns(lines.alias(LOG_LINE), pl.when(~is_line).then(pl.col(MALFORMED, FAULT)))


def parse(rows: pl.DataFrame, log_format: str | None = None) -> Parsed:
    """The parts of each row's line, and what is wrong with it. A dash is no value."""
    parts, faults = _cut(rows, log_format)
    values = {name: part if _is_agent(name) else only(part, part != "-") for name, part in parts.items()}
    return Parsed(values, pl.DataFrame(schema=sparse.CELLS), set(parts), faults)


def _is_agent(name: str) -> bool:
    """In such a field a dash says that the request had no agent, as no browser's has."""
    return re.sub(r"[\W_]", "", name) in ("agent", "csuseragent", "httpuseragent")


def _cut(rows: pl.DataFrame, log_format: str | None) -> tuple[dict[str, pl.Series], pl.Series]:
    lines = rows[LOG_LINE].alias("")
    parts: dict[str, pl.Series] = {}

    def add(found: pl.DataFrame, fits: pl.Series) -> pl.Series:
        for column in found:
            parts[column.name] = first_of(
                only(column, fits), parts.get(column.name, column.clear(lines.len()))
            )
        return only(lines, ~fits.fill_null(False))

    if log_format is not None:
        lines = add(*custom.parse(lines, log_format))
        return parts, label("malformed line: it does not fit source.log_format", lines.is_not_null())
    for fields in rows[LOG_FIELDS].drop_nulls().unique().sort() if LOG_FIELDS in rows else ():
        lines = add(*w3c.parse(only(lines, rows[LOG_FIELDS] == fields), fields))
    if lines.count():
        found, fits = combined.parse(lines)
        # A line that earlier readers accepted stays in its day, and so it keeps its time.
        add(found.select("time"), found["time"].is_not_null())
        lines = add(found, fits)
    if lines.count():
        lines = add(*load_balancer.parse(lines))
    return parts, label(_UNKNOWN, lines.is_not_null())

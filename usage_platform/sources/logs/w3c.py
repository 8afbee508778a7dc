"""W3C extended logs, as CloudFront and IIS write them. A `#Fields:` line names the fields below it."""

from collections.abc import Iterable, Iterator
from urllib.parse import unquote

import polars as pl

from usage_platform.sources import limits
from usage_platform.sources.reading import LOG_FIELDS, LOG_LINE

DIRECTIVE = r"(?i)^#(fields|version|software|date|start-date|end-date|remark):"
_AGENT = "cs(user-agent)"


def with_fields(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Drops the directives, and gives each line its field names. IIS can change them within a file."""
    fields = None
    for batch in batches:
        if fields is not None or batch[LOG_LINE].str.starts_with("#").any():
            named = batch[LOG_LINE].str.extract(r"(?i)^#fields:\s*(.*\S)").forward_fill()
            named = named if fields is None else named.fill_null(fields)
            fields = named[-1] if named.len() else fields
            batch = batch.with_columns(named.alias(LOG_FIELDS)).filter(
                ~pl.col(LOG_LINE).str.contains(DIRECTIVE)
            )
        yield batch


def parse(lines: pl.Series, fields: str) -> tuple[pl.DataFrame, pl.Series]:
    """The parts of each line, and whether it has as many as there are fields."""
    names = fields.lower().split()
    limits.check_columns(len(names))
    lines = lines.str.strip_chars_end()
    has_tabs = lines.str.contains("\t", literal=True)
    cells = lines.str.split("\t").zip_with(has_tabs, lines.str.extract_all(r'"[^"]*"|[^ ]+'))
    parts = {
        name: cells.list.get(place, null_on_oob=True).str.strip_chars('" ')
        for place, name in enumerate(names)
    }
    if _AGENT in parts:
        # IIS writes a plus for a space. CloudFront escapes it.
        is_escaped = has_tabs | parts[_AGENT].str.contains(" ", literal=True)
        agents = parts[_AGENT].zip_with(is_escaped, parts[_AGENT].str.replace_all("+", " ", literal=True))
        parts[_AGENT] = agents
    return pl.DataFrame(parts), cells.list.len() == len(names)


def unescaped(values: pl.Series) -> pl.Series:
    """Without percent escapes, which older CloudFront logs apply twice."""
    escaped = values.filter(values.str.contains("%", literal=True)).unique()
    plain = pl.Series([unquote(unquote(value)) for value in escaped], dtype=pl.String)
    return values.replace(escaped, plain) if escaped.len() else values

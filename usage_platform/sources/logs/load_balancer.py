"""The logs of AWS's application and classic load balancers. They have no referrer."""

import polars as pl

_LINE = (
    r"^(?:(?:https?|h2|grpcs|wss?) )?(?<time>[0-9]{4}-[0-9-]+T[0-9:.]+Z) \S+ (?<address>\S+):[0-9]+ \S+ "
    r'(?:-?[0-9.]+ ){3}(?<status>[0-9]+|-) \S+ [0-9]+ (?<bytes>[0-9]+) "(?<request>(?:[^"\\]|\\.)*)" '
    r'"(?<agent>(?:[^"\\]|\\.)*)"(?: |$)'
)


def parse(lines: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
    """The parts of each line, and whether it has this layout."""
    parts = lines.str.extract_groups(_LINE).struct.unnest()
    return parts, parts["time"].is_not_null()

"""Lines of Apache's and nginx's combined log. A line is archived as it stands."""

from collections.abc import Callable

import polars as pl

_QUOTED = r'(?:[^"\\]|\\.)*'
# Apache's vhost_combined starts with the host. The common format ends before the referrer.
_LINE = (
    r"(?-u)^(?:(?<host>[[:graph:]]+) )??(?<address>[0-9A-Za-z.:_-]+)(?:, [0-9A-Fa-f.:]+)* "
    r"[[:graph:]]+ (?u)(?<user>[^ ]+) "
    rf'\[(?<time>[^\[\]]+)\] "(?<request>{_QUOTED})" (?<status>[0-9]{{3}}) (?<bytes>[0-9]+|-)'
    rf'(?: "(?<referrer>{_QUOTED})" "(?<agent>{_QUOTED})"(?: |$)|$)'
)
NAMES = ("host", "address", "user", "time", "request", "status", "bytes", "referrer", "agent")


def is_log_line(lines: pl.Series) -> pl.Series:
    return lines.str.contains(_LINE)


def parse(lines: pl.Series, is_wanted: Callable[[str], bool]) -> pl.DataFrame:
    """The parts of each line. A dash is null, as is the `""` that Apache writes for an empty user."""
    if list(filter(is_wanted, NAMES)) == ["time"]:
        # Sorting a log by day needs no more, and groups are slow to capture.
        before_request = lines.str.splitn('] "', 2).struct[0]
        return before_request.str.split(" [").list.last().to_frame("time")
    parts = lines.str.extract_groups(_LINE).struct.unnest().select(pl.all().replace("-", None))
    return parts.with_columns(pl.col("user").replace('""', None))

"""What is stored beside a delivery's rows, and within them, so that they read the same years later."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

# Columns that the readers add to a delivery's own.
ROW = "_row"
JSON_LINE = "_json"
PARSED = "_parsed"  # see `json.parsed_copy`
LOG_LINE = "_log"
LOG_FIELDS = "_log_fields"  # the names in the `#Fields:` line above it
SEPARATOR = "_separator"  # marks the rows of a delimited file
MALFORMED = "_malformed"  # the text of a line that could not be cut into columns
FAULT = "_fault"  # why it could not
RESERVED = (ROW, JSON_LINE, PARSED, LOG_LINE, LOG_FIELDS, SEPARATOR, MALFORMED, FAULT)

# Where rows of several files are kept together, ROW also holds the file's number times this.
FILE_STRIDE = 1 << 32

UNNAMED = "unnamed_column_"  # and its position
UNDATED = "undated"

# Raise it when the readers would sort a delivery's rows into other days than before.
VERSION = 2


@dataclass(frozen=True)
class Reading:
    """Every decision that holds for a whole delivery. A field added here needs a default."""

    format: str
    columns: dict[str, str]
    site_id: str | None
    timezone: str = "UTC"  # of times without an offset
    day_timezone: str = "UTC"  # the project's, in which days begin
    date_order: str | None = None
    decimal: str = "."
    heartbeat_seconds: float = 10
    hour_fields: list[str] = field(default_factory=list)  # whose ten digits are YYYYMMDDHH, and no epoch
    float_ids: list[str] = field(default_factory=list)  # delimited columns in which every id is like 7.0
    passive: str | Literal[False] | None = None  # `source.passive`
    revenue_events: list[str] = field(default_factory=list)
    log_format: str | None = None
    table: str | None = None  # the maker's table that the delivery is named after, such as `identifies`
    version: int = 1  # of the readers that sorted the rows into days


def holds_lines(columns: Iterable[str]) -> bool:
    """Whether rows with these columns are whole lines, of JSON or of a log."""
    return not {JSON_LINE, LOG_LINE}.isdisjoint(columns)


def is_outdated(reading: Mapping[str, Any]) -> bool:
    """Whether older readers split the delivery, so that splitting it anew may accept or move rows."""
    return bool(reading.get("version", 1) < VERSION)

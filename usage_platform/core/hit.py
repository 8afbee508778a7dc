"""The fields of a hit.

In memory a hit is flat, with dotted column names. Stored tables nest them: `nest` and `flatten`
convert. Beside `FIELDS`, a hit has any number of text columns `ids.<key>` and `properties.<name>`.
"""

import hashlib
import json
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TypeVar

import polars as pl

from usage_platform.core import sparse

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

TIMESTAMP = pl.Datetime("us", "UTC")
FIELDS: dict[str, pl.DataType] = {
    "tstamp": TIMESTAMP,
    "client_id": pl.String(),
    "hit_id": pl.String(),
    "site_id": pl.String(),
    "event": pl.String(),
    "page.url.raw": pl.String(),
    "page.referrer.raw": pl.String(),
    "user_agent.raw": pl.String(),
    "user_agent.os": pl.String(),
    "user_agent.browser": pl.String(),
    "user_agent.device": pl.String(),
    "user_agent.is_crawler": pl.Boolean(),
    "ip_address.raw": pl.String(),
    "country": pl.String(),
    "normalized_channel": pl.String(),
    "app_version": pl.String(),
    "active_seconds": pl.Float64(),
    "revenue": pl.Float64(),
    "profile_creation_date": pl.Date(),
    "is_passive": pl.Boolean(),
    "campaign.source": pl.String(),
    "campaign.medium": pl.String(),
    "campaign.name": pl.String(),
    "campaign.click_id": pl.String(),
    "currency": pl.String(),
    "original_revenue": pl.Float64(),
    "order_id": pl.String(),
    "sequence": pl.Int64(),
}
FIELD_DESCRIPTIONS = {
    "tstamp": "When the hit happened.",
    "client_id": "The cookie or device.",
    "hit_id": "The source's id for the hit.",
    "site_id": "The site or app.",
    "event": "What happened. Page and screen views are `pageview`.",
    "page.url.raw": "The page's address.",
    "page.referrer.raw": "The address that the visitor came from.",
    "user_agent.raw": "The User-Agent header.",
    "user_agent.os": "The operating system.",
    "user_agent.browser": "The browser or app.",
    "user_agent.device": "The kind of device.",
    "user_agent.is_crawler": "Whether a crawler sent the hit.",
    "ip_address.raw": "The sender's IP address.",
    "country": "The visitor's country.",
    "normalized_channel": "The release channel.",
    "app_version": "The app's version.",
    "active_seconds": "Time of active use that the hit reports.",
    "revenue": "Money in the project's currency. Refunds are negative.",
    "profile_creation_date": "When the client says it was created.",
    "is_passive": "Whether the hit is about a user and not by them, such as a renewal or a delivered email.",
    "campaign.source": "The campaign's source, as the source's own fields name it.",
    "campaign.medium": "The campaign's medium, likewise.",
    "campaign.name": "The campaign's name, likewise.",
    "campaign.click_id": "The kind of ad click id that the hit has, such as `gclid`.",
    "currency": "The ISO code of the amount's currency, if the source names one.",
    "original_revenue": "The amount as it was delivered, in `currency`.",
    "order_id": "The order that the amount belongs to.",
    "sequence": "The source's own order of the hits of one instant.",
}
OPEN_GROUPS = ("ids.", "properties.")
# Set on a row that repeats an earlier one of its file, in a format in which such rows are one hit.
# `slug` gives no column of a user this name.
IS_COPY = "properties._is_copy"
# Only in memory: a list of {key, value}, in place of a column for each of many rare properties. See `rare`.
RARE = "properties._rare"

# Column of the derived tables -> the hit field that it comes from.
DIMENSIONS = {
    "site_id": "site_id",
    "os": "user_agent.os",
    "browser": "user_agent.browser",
    "device": "user_agent.device",
    "country": "country",
    "normalized_channel": "normalized_channel",
    "app_version": "app_version",
}

_PLACEHOLDER_WORDS = (
    *(
        "",
        "null",
        "(null)",
        "<null>",
        "\\n",
        "undefined",
        "none",
        "(none)",
        "nil",
        "<nil>",
        "nan",
        "n/a",
        "na",
    ),
    *(
        "<na>",
        "anonymous",
        "anon",
        "guest",
        "unknown",
        "(not set)",
        "not set",
        "not_set",
        "not_authenticated",
    ),
    *("true", "false", "[object object]", "{}", "[]", '""', "''", "-", "--", "?", "-1"),
)
_SPELLINGS = {
    spelling
    for word in (*_PLACEHOLDER_WORDS, "0", "00000000-0000-0000-0000-000000000000")
    for spelling in (word, word.upper(), word.capitalize())
} | {"NaN", "[object Object]"}
_PLACEHOLDERS = [
    *_PLACEHOLDER_WORDS,
    *sorted(
        hashlib.new(algorithm, spelling.encode(), usedforsecurity=False).hexdigest()
        for spelling in _SPELLINGS
        for algorithm in ("md5", "sha1", "sha256")
    ),
]
# Anchored, it gives up on a real id within its first few characters. RE2 reads it alike.
_PLACEHOLDER = (
    """^(?:\\s|\\\\*["'`\u2018\u201c])*"""
    rf"(?i:{'|'.join(map(pl.escape_regex, _PLACEHOLDERS))}|[0\-:.]+)"
    """(?:\\s|\\\\*["'`\u2019\u201d])*$"""
)


def is_placeholder(value: pl.Expr) -> pl.Expr:
    """Whether an id stands for "no id": null, a word such as `undefined`, all zeros, or a hash of one.

    Quotes around it do not count: a value that was encoded as JSON twice has them.
    """
    return value.str.contains(_PLACEHOLDER.replace("(?i:", "(?i-u:")).fill_null(True)


def placeholder_sql(value: str) -> str:
    """`is_placeholder` in GoogleSQL."""
    return f"({value} IS NULL OR REGEXP_CONTAINS({value}, {json.dumps(_PLACEHOLDER, ensure_ascii=False)}))"


def is_usable_client_id(client_id: pl.Expr) -> pl.Expr:
    """No placeholder is, except a lone `0`: clients numbered from zero are common."""
    return ~is_placeholder(client_id) | client_id.eq_missing("0")


def mark_copies(hits: pl.DataFrame, is_copy: pl.Series) -> pl.DataFrame:
    """Sets `IS_COPY` on these hits, as well as on those that have it."""
    if not is_copy.any():
        return hits
    return with_fields(hits, [IS_COPY]).with_columns(
        pl.when(is_copy).then(pl.lit("true")).otherwise(IS_COPY).alias(IS_COPY)
    )


def with_empty_as_constant(hits: pl.DataFrame) -> pl.DataFrame:
    """The same hits. As a constant, a field that none has costs nothing to copy, filter or sort."""
    return hits.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in FIELDS.items() if not hits[name].count()
    )


def is_open_field(name: str) -> bool:
    return name.startswith(OPEN_GROUPS)


@lru_cache(maxsize=20_000)
def slug(name: str) -> str:
    """An id's key or a property's name as BigQuery takes it. A checksum stands in for other scripts."""
    plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.strip().casefold()))
    spelled = re.sub(r"[^a-z0-9_]+", "_", plain).strip("_")
    if not spelled or len(spelled) > 128 or re.search(r"[^\Wa-z0-9_]", plain):
        spelled = f"{spelled[:100] or 'column'}_{zlib.crc32(plain.encode()):08x}"
    return f"_{spelled}" if spelled[0].isdigit() else spelled


def with_fields(hits: Frame, names: Iterable[str]) -> Frame:
    """With a whole column for each of the fields, even if it is rare. Null if no hit carries it."""
    names, present = set(names), set(hits.collect_schema())
    hits = hits.with_columns(
        pl.lit(None, FIELDS.get(name, pl.String())).alias(name) for name in sorted(names - present)
    )
    properties = [name for name in names if name.startswith("properties.")]
    if not (properties and RARE in present and isinstance(hits, pl.DataFrame)):
        return hits
    cells = sparse.from_lists(hits[RARE]).filter(pl.col("key").is_in(properties))
    return hits.with_columns(
        sparse.as_column(sparse.either(hits[name], values)).alias(name)
        for name, values in sparse.by_key(cells, hits.height).items()
    )


def nest(frame: Frame) -> Frame:
    """Turns dotted columns into structs."""
    return frame.select(_nesting(tuple(frame.collect_schema())))


def flatten(frame: Frame) -> Frame:
    """Turns structs into dotted columns."""
    if isinstance(frame, pl.DataFrame):
        # Taken one by one, a thousand fields need a second. But only so does a scan skip the unused ones.
        while structs := [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Struct)]:
            frame = frame.unnest(structs, separator=".")
        return frame
    return frame.select(_all_leaves(frame.collect_schema()))


@lru_cache
def nested_schema(columns: tuple[tuple[str, pl.DataType], ...]) -> tuple[pl.Schema, list[pl.Expr]]:
    """The schema that `nest` gives these columns, and what selects them from it again."""
    schema = nest(pl.LazyFrame(schema=dict(columns))).collect_schema()
    return schema, _all_leaves(schema)


def _all_leaves(schema: pl.Schema) -> list[pl.Expr]:
    return [leaf for name, dtype in schema.items() for leaf in _leaves(pl.col(name), name, dtype)]


@lru_cache
def _nesting(names: tuple[str, ...]) -> list[pl.Expr]:
    return _nested({name: pl.col(name) for name in names})


def _nested(columns: Mapping[str, pl.Expr]) -> list[pl.Expr]:
    groups: dict[str, dict[str, pl.Expr]] = {}
    for name, column in columns.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = column
    return [
        (group[""] if "" in group else pl.struct(_nested(group))).alias(head)
        for head, group in groups.items()
    ]


def _leaves(column: pl.Expr, name: str, dtype: object) -> Iterator[pl.Expr]:
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _leaves(column.struct.field(field.name), f"{name}.{field.name}", field.dtype)
    else:
        yield column.alias(name)

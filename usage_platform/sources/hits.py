"""From a delivery's rows to hits. A row's hit never depends on the rows around it."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from usage_platform.core import rare, sparse
from usage_platform.core.hit import FIELDS, is_open_field, slug, with_empty_as_constant, with_fields
from usage_platform.core.sparse import Values
from usage_platform.sources import limits
from usage_platform.sources.columns import Columns, key
from usage_platform.sources.formats import FORMATS, orders
from usage_platform.sources.formats.format import Format
from usage_platform.sources.json import parsed_copy
from usage_platform.sources.measures import MEASURES, Measures
from usage_platform.sources.reading import (
    JSON_LINE,
    LOG_FIELDS,
    LOG_LINE,
    MALFORMED,
    PARSED,
    RESERVED,
    ROW,
    SEPARATOR,
    Reading,
    holds_lines,
)
from usage_platform.sources.values import agents
from usage_platform.sources.values.currencies import read_currencies
from usage_platform.sources.values.distinct import sharing_text
from usage_platform.sources.values.series import (
    as_json,
    as_text,
    as_truths,
    first_of,
    nulls,
    only,
    packed,
    plain,
    without_placeholders,
)
from usage_platform.sql.conditions import compile_condition

if TYPE_CHECKING:
    from usage_platform.config.source import Source

SLICE_LINES = 50_000

_PAGEVIEWS = {"pageview", "page", "pageviewed", "screen", "screenview", "screenviewed"}
_NO_HIT_ID = [
    "null",
    "(null)",
    "none",
    "nil",
    "undefined",
    "nan",
    "na",
    "n/a",
    "\\n",
    "-",
    "(not set)",
    "unknown",
]
_NO_TAG = r"(?i)^\s*(|-|null|undefined|none|nan|n/a|\((none|direct|not set|data deleted)\)|<other>)\s*$"
_GROUPED = re.compile(r"(ids|properties)[._ ](.+)", re.IGNORECASE | re.DOTALL)


def to_hits(rows: pl.DataFrame, reading: dict[str, Any], secret: bytes) -> pl.DataFrame:
    """One hit for each row: all of `FIELDS`, then its `ids.*` and `properties.*`. Bad values are null.

    Many rare properties come as pairs, in `RARE`.
    """
    return with_empty_as_constant(_in_slices(rows, Reading(**reading), secret))


def digests(rows: pl.DataFrame, reading: dict[str, Any]) -> pl.Series | None:
    """A hash of each row as it was delivered, in a format in which equal rows of a file are one hit.

    It is null for a row that must not be taken for a copy.
    """
    form = FORMATS[reading["format"]]
    if not form.has_copies:
        return None
    delivered = rows.drop(ROW, strict=False)
    if JSON_LINE in delivered:
        return parsed_copy.digests(delivered[JSON_LINE])
    if parsed_copy.digests_name() in delivered:
        return delivered[parsed_copy.digests_name()]
    hashes = pl.DataFrame({str(place): plain(column) for place, column in enumerate(delivered)}).hash_rows()
    may_differ = form.may_differ(delivered)
    return hashes if may_differ is None else only(hashes, ~may_differ)


def needless_columns(schema: pl.Schema, reading: dict[str, Any]) -> list[str]:
    """Those of some archived rows' columns that neither `to_hits` nor `digests` looks at."""
    form = FORMATS[reading["format"]].with_columns(reading["columns"])
    if form.has_copies and parsed_copy.digests_name() not in schema:
        return []
    if PARSED in schema:
        return [name for name in (JSON_LINE, LOG_LINE, LOG_FIELDS) if name in schema]
    return [name for name in schema if SEPARATOR in schema and name not in RESERVED and not form.reads(name)]


def _in_slices(rows: pl.DataFrame, how: Reading, secret: bytes) -> pl.DataFrame:
    rows = rows.with_columns(
        rows[name].str.replace(r'[.,]0([\s"]*)$', "${1}") for name in how.float_ids if name in rows
    )
    read = partial(_mapped, how=how, secret=secret)
    if PARSED in rows or not holds_lines(rows.columns) or rows.height <= SLICE_LINES:
        return read(rows)
    # Most steps from a line to its values take one core.
    with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
        slices, names = [], set[str]()
        for hits in threads.map(lambda lines: sharing_text(read(lines)), rows.iter_slices(SLICE_LINES)):
            slices.append(hits)
            names.update(filter(is_open_field, hits.columns))
            limits.check_columns_early(len(names))
    return pl.concat(slices, how="diagonal").select(*FIELDS, *sorted(names))


def _mapped(rows: pl.DataFrame, how: Reading, secret: bytes) -> pl.DataFrame:
    form = FORMATS[how.format].with_columns(how.columns)
    columns = form.columns(rows, how)
    measures = Measures(columns, form, how)
    fields = measures.values
    for name, rule in form.rules.items():
        if name not in MEASURES:
            fields[name] = _converted(rule.compute(columns, how, secret), FIELDS.get(name, pl.String()))
    hits = {
        name: fields[name] if name in fields else nulls(rows.height, dtype) for name, dtype in FIELDS.items()
    }

    if how.revenue_events:
        hits["revenue"] = orders.on_events(hits["revenue"], hits["event"], how.revenue_events)
    hits["event"] = _event(hits["event"])
    hits["hit_id"] = _hit_id(hits["hit_id"])
    if how.site_id is not None:
        # Another maker's app or stream id gives way to the setting. A native hit knows its site.
        is_own = how.format == "native" or "site_id" in how.columns
        hits["site_id"] = (hits["site_id"] if is_own else nulls(rows.height)).fill_null(how.site_id)
    hits |= _agent_fields(hits) | _money_fields(hits, measures.written["revenue"])
    hits |= {name: _campaign_tag(hits[name]) for name in FIELDS if name.startswith("campaign.")}
    hits["is_passive"] = hits["is_passive"].fill_null(False)
    mapped = [(name, "", values) for name, values in fields.items() if is_open_field(name)]
    found = _open_fields([*mapped, *_other_columns(columns, form)])
    for name, values in (*form.traits(columns, how), *form.other_properties(columns, how)):
        field = f"properties.{slug(name)}"
        found[field] = sparse.either(found[field], values) if field in found else values
    return _with_passive(pl.DataFrame(hits | rare.as_columns(found, rows.height)), how)


def _with_passive(hits: pl.DataFrame, how: Reading) -> pl.DataFrame:
    """Applies `source.passive`, in whose condition `is_passive` is the format's own verdict."""
    if how.passive is None:
        return hits
    test = compile_condition(how.passive or "FALSE", FIELDS, open_fields=True, timezone=how.day_timezone)
    judged = with_fields(hits, test.meta.root_names()).with_columns(is_passive=test.fill_null(False))
    return judged.select(hits.columns)


def _money_fields(hits: dict[str, pl.Series], written: pl.Series) -> dict[str, pl.Series]:
    revenue = hits["revenue"]
    currency = nulls(revenue.len())
    if revenue.count() and (hits["currency"].count() or written.dtype == pl.String):
        currency = read_currencies(only(hits["currency"], revenue.is_not_null()), written)
    return {
        "original_revenue": revenue,
        "currency": currency,
        "order_id": without_placeholders(hits["order_id"]),
    }


def _campaign_tag(values: pl.Series) -> pl.Series:
    """Analytics tools write words such as `(direct)` and `(not set)` where there was no tag."""
    return only(values, ~values.str.contains(_NO_TAG)) if values.count() else values


def explain(rows: pl.DataFrame, reading: dict[str, Any]) -> pl.DataFrame:
    """Each row's `row_number` in its file, the `reason` why it has no day, if any, and its `text`."""
    how = Reading(**reading)
    form = FORMATS[how.format].with_columns(how.columns)
    lines = [rows[name] for name in (MALFORMED, JSON_LINE, LOG_LINE) if name in rows]
    text = first_of(*lines, nulls(rows.height))
    if text.null_count() and (cells := rows.drop(RESERVED, strict=False)).width:
        text = first_of(text, as_json(cells))
    return pl.DataFrame(
        {
            "row_number": rows[ROW] if ROW in rows else pl.int_range(1, rows.height + 1, eager=True),
            "reason": Measures(form.columns(rows, how, form.judged_inputs(*MEASURES)), form, how).reasons(),
            "text": text,
        },
        {"row_number": pl.Int64, "reason": pl.String, "text": pl.String},
    )


def needed_columns(source: "Source", available: Sequence[str]) -> list[str]:
    """Those of a table's top-level columns that the source's format reads. Telling copies takes all."""
    form = FORMATS[source.format].with_columns(source.columns)
    return [name for name in available if form.has_copies or form.reads(name)]


def time_columns(source: "Source", available: Sequence[str]) -> list[str]:
    """Those of a table's top-level columns that `tstamp` is read from."""
    inputs = {key(name) for name in FORMATS[source.format].with_columns(source.columns).inputs("tstamp")}
    return [name for name in available if key(name) in inputs]


def _converted(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.String:
        return values if values.dtype == pl.String else as_text(values)
    if values.dtype == dtype:
        return values
    if not values.count():
        return nulls(values.len(), dtype)
    if dtype == pl.Boolean:
        return as_truths(values)
    return as_text(values).str.strip_suffix(".0").cast(dtype, strict=False)


def _event(events: pl.Series) -> pl.Series:
    spellings = [e for e in events.unique() if e is None or (e != "pageview" and key(e) in _PAGEVIEWS)]
    return (
        only(events, ~events.is_in(pl.Series(spellings, dtype=pl.String).implode())).fill_null("pageview")
        if spellings
        else events
    )


def _hit_id(values: pl.Series) -> pl.Series:
    """A word for "no id" would make all of a client's hits duplicates of each other."""
    is_short = values.str.len_bytes() <= max(map(len, _NO_HIT_ID))
    return only(values, ~values.str.to_lowercase().is_in(_NO_HIT_ID)) if is_short.any() else values


def _agent_fields(hits: dict[str, pl.Series]) -> dict[str, pl.Series]:
    raw = hits["user_agent.raw"]
    fields = {name: hits[name] for name in agents.FIELDS}
    if raw.null_count() < raw.len() and (gaps := [name for name in fields if fields[name].null_count()]):
        fields |= {found.name: first_of(fields[found.name], found) for found in agents.describe(raw, gaps)}
    if fields["user_agent.is_crawler"].null_count():
        fields["user_agent.is_crawler"] = fields["user_agent.is_crawler"].fill_null(False)
    return fields


def _other_columns(columns: Columns, form: Format) -> Iterator[tuple[str, str, Values]]:
    """The field, the original name and the values of each column that no rule has read."""
    for name, values in columns.rest() if form.keeps_all_columns else ():
        group, rest = grouped.groups() if (grouped := _GROUPED.fullmatch(name)) else ("properties", name)
        yield f"{group.lower()}.{slug(rest)}", name, values
    for record, prefix in form.property_records.items():
        for name, values in columns.rest(f"{record}."):
            if form.reads(name):
                yield f"properties.{slug(prefix + name[len(record) + 1 :])}", name, values


def _open_fields(found: list[tuple[str, str, Values]]) -> dict[str, Values]:
    """Where a row has two values for one name, as `Plan` and `plan`, the second becomes `plan_2`."""
    groups: dict[str, list[Values]] = {}
    for field, _, values in sorted(found, key=lambda entry: (entry[0], entry[1].swapcase())):
        groups.setdefault(field, []).append(values)
    fields: dict[str, Values] = {}
    for field, group in groups.items():
        fields[field], *others = packed(list(map(sparse.as_column, group))) if len(group) > 1 else group
        for number, values in enumerate(others, 2):
            name = f"{field}_{number}"
            while name in groups or name in fields:
                name += "_"
            if values.count():
                fields[name] = values
    return fields

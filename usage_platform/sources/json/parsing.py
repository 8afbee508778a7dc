"""The values of JSON lines, as text. There are three ways to them, and a line reads the same on each.

Polars parses whole lines. Where few values are wanted, they are cut out first. Python takes the odd lines.
"""

import json
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from usage_platform.sources import limits
from usage_platform.sources.json import cells as json_cells
from usage_platform.sources.json import depth as json_depth
from usage_platform.sources.json import objects as json_objects
from usage_platform.sources.json import pairs as json_pairs
from usage_platform.sources.json import shapes as json_shapes
from usage_platform.sources.json.objects import ORDERED_KEYS
from usage_platform.sources.reading import ROW
from usage_platform.sources.values.series import DataType, first_of, only

IsWanted = Callable[[str], bool]
PairsType = Callable[[str], DataType | None]

# Sets a list of pairs apart from other values under the same key.
PAIRS_SUFFIX = "[{:}]"
# Each cut searches the keys anew, so many cuts are slower than one parse.
MOST_CUTS = 32
# Each also has a fixed cost, which less text does not earn back.
LEAST_CUT_BYTES = 5 * limits.MB

# From a text that was cut within an emoji. Polars makes a NUL of it, or joins it to what follows.
_HALF_A_CHARACTER = r"\\u[dD][89abAB]..(?:[^\\]|\\[^u]|\\u[^dD]|\\u[dD][^c-fC-F])"
# Python writes these and DuckDB calls them valid, but polars stops at them.
_NOT_FINITE = r"[:,\[]\s*(?:NaN|-?Infinity)\s*[,\]}]"
_BACKSLASH = r"\\\\|\\u005[cC]"
_QUOTE_IN_KEY = r'(?:\\"|\\u0022)(?:[^"\\]|\\.)*"\s*:'
_PLAIN = r'^(?:"[^\\]*"|-?[0-9]{1,18}|true|false)$'


@dataclass(frozen=True)
class Parsed:
    values: pl.DataFrame  # the wanted keys, as text or structs of text
    names: list[str]  # of all leaves, wanted or not
    faults: pl.Series | None = None  # what is wrong with each line


def parse(lines: pl.Series, is_wanted: IsWanted, pairs: PairsType) -> Parsed:
    """A list stays JSON text, unless `pairs` gives its key a type. A null line is an empty object."""
    if lines.null_count() == lines.len():
        return Parsed(pl.DataFrame(), [])
    lines = lines.fill_null("{}")
    for is_odd in _odd_lines(lines):
        usual = _parse_together(only(lines, ~is_odd).fill_null("{}"), is_wanted, pairs)
        if usual is not None:
            is_odd = is_odd | _has_garbled_list(usual.values, lines)
            for column in usual.values.select(pl.selectors.list()):
                is_odd = is_odd | json_pairs.may_hold_others(column)
            if not is_odd.any():
                return usual
            return _merged(usual, _parse_each(lines.filter(is_odd), is_wanted, pairs), is_odd)
    return _parse_each(lines, is_wanted, pairs)


def _odd_lines(lines: pl.Series) -> Iterator[pl.Series]:
    """The lines that polars would misread. If the others fail too, also those that it stops at."""
    is_misread = lines.str.contains(_HALF_A_CHARACTER)
    yield is_misread
    if json_shapes.are_many(lines):
        stops = (
            ~json_cells.are_valid(lines) | ~lines.str.contains(r"^\s*\{") | lines.str.contains(_NOT_FINITE)
        )
        if (stops & ~is_misread).any():
            yield is_misread | stops


def _parse_together(lines: pl.Series, is_wanted: IsWanted, pairs: PairsType) -> Parsed | None:
    """None if there is a bad line, a key that is an object in only some lines, or pairs of another form."""
    try:
        shape = json_shapes.of_all(lines, lambda name: pairs(name) is not None)
        limits.check_columns_early(len(shape.names))
        schema = shape.as_text(is_wanted)
        lists = {name: schema[name] for name in shape.pair_keys if name in schema}
        is_large = lines.str.len_bytes().cast(pl.Int64).sum() >= LEAST_CUT_BYTES
        if shape.is_exact and is_large and 0 < len(list(_paths(schema))) <= MOST_CUTS:
            values = _cut(lines, schema, lists)
        else:
            values = _read(json_shapes.joined(lines), {n: t for n, t in schema.items() if n not in lists})
            if values.height != lines.len() or any(_holds_objects(column, lines) for column in values):
                return None
            # Polars' text of a list is not fit to be parsed again.
            values = values.with_columns(_cut(lines, lists, lists)) if lists else values
        typed = values.with_columns(values[name].str.json_decode(pairs(name)) for name in lists)
    except pl.exceptions.PolarsError:
        return None
    is_whole = all(json_pairs.are_whole(typed[name], shape.schema[name]) for name in lists)
    return Parsed(typed, shape.names) if is_whole else None


def _read(content: bytes, schema: Mapping[str, DataType], ignore_errors: bool = False) -> pl.DataFrame:
    # A column that no line has keeps the height when none is wanted.
    return pl.read_ndjson(content, schema=schema or {ROW: pl.String}, ignore_errors=ignore_errors)


def _holds_objects(values: pl.Series, lines: pl.Series) -> bool:
    """Whether a key that was read as text is an object in some line."""
    if isinstance(values.dtype, pl.Struct):
        return any(_holds_objects(field, lines) for field in values.struct.unnest())
    if not values.alias("").str.starts_with("{").any():
        return False
    # Text that holds JSON starts the same way.
    is_plain_name = values.name.isascii() and values.name.isidentifier()
    return not is_plain_name or lines.str.contains(rf'"{values.name}"\s*:\s*\{{').any()


def _cut(lines: pl.Series, schema: Mapping[str, DataType], as_json: Container[str]) -> pl.DataFrame:
    """What `_read` would give, except for the keys that stay JSON."""
    cells = iter(json_cells.cut(lines, list(_paths(schema))))
    return pl.DataFrame({name: _column(cells, dtype, name in as_json) for name, dtype in schema.items()})


def _column(cells: Iterator[pl.Series], dtype: DataType, is_json: bool = False) -> pl.Series:
    """Takes the next cells for a column. As a closure it would be a cycle, and keep them all in memory."""
    if isinstance(dtype, pl.Struct):
        return pl.DataFrame({field.name: _column(cells, field.dtype) for field in dtype.fields}).to_struct()
    found = next(cells)
    found = only(found, found != "null")
    return found if is_json or found.null_count() == found.len() else _cell_text(found)


def _cell_text(cells: pl.Series) -> pl.Series:
    """Polars spells whatever is no plain text or whole number: fractions, lists and escapes."""
    is_text = cells.str.starts_with('"')
    is_plain = ~cells.str.contains("\\", literal=True) if is_text.all() else cells.str.contains(_PLAIN)
    texts = cells.str.strip_chars('"') if is_text.any() else cells
    if (others := cells.filter(~is_plain).unique()).is_empty():
        return texts
    spelled = _read(json_shapes.joined('{"v":' + others + "}"), {"v": pl.String}).to_series()
    return cells.replace_strict(others, spelled, default=texts)


def _paths(schema: Mapping[str, DataType], start: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Struct):
            yield from _paths(dtype.to_schema(), (*start, name))
        else:
            yield (*start, name)


def _leaves(values: pl.DataFrame, prefix: str = "") -> Iterator[tuple[str, pl.Series]]:
    for column in values:
        if isinstance(column.dtype, pl.Struct):
            yield from _leaves(column.struct.unnest(), f"{prefix}{column.name}.")
        else:
            yield prefix + column.name, column.alias("")


def _has_garbled_list(values: pl.DataFrame, lines: pl.Series) -> pl.Series:
    """At least the lines with a list for which polars' text will not do."""
    found, is_long = (pl.repeat(False, lines.len(), eager=True),) * 2
    for _, texts in _leaves(values):
        if texts.dtype == pl.String and (is_list := texts.str.starts_with("[")).any():
            lists = only(texts, is_list)
            # The backslash before a quote is right.
            has_backslash = only(lines, lists.str.contains("\\", literal=True)).str.contains(_BACKSLASH)
            has_quote = only(lines, lists.str.contains("{", literal=True)).str.contains(_QUOTE_IN_KEY)
            found = found | (has_backslash | has_quote | lists.str.contains(r"[\x00-\x1f]")).fill_null(False)
            is_long = is_long | (lists.str.count_matches('": ', literal=True) > ORDERED_KEYS).fill_null(False)
    if not is_long.any():
        return found
    # From the innermost objects outward, but for the line's own.
    brackets = only(lines, is_long).str.replace_all(json_depth.STRING, "").str.strip_chars().str.slice(1)
    while brackets.str.contains(r"\{[^{}]*\}").any():
        found = found | brackets.str.contains(rf"\{{(?:[^{{}}:]*:){{{ORDERED_KEYS + 1}}}").fill_null(False)
        brackets = brackets.str.replace_all(r"\{[^{}]*\}", "")
    return found


def _parse_each(lines: pl.Series, is_wanted: IsWanted, pairs: PairsType) -> Parsed:
    """Python rewrites each line with dotted keys. Polars still reads the values, so they come out alike."""
    json_depth.check(lines)
    schema: dict[str, DataType] = {}
    flat_lines, faults = [], []
    for line in lines:
        flat, fault = json_objects.flat_object(line)
        for name in [name for name, item in flat.items() if isinstance(item, list)]:
            if dtype := pairs(name):
                flat[name + PAIRS_SUFFIX], others = json_pairs.set_apart(flat[name], dtype)
                flat[name] = others or None
                schema[name + PAIRS_SUFFIX] = dtype
            flat[name] = json_objects.ungarbled(flat[name])
        schema.update((name, pl.String) for name in flat if name not in schema)
        flat_lines.append(json.dumps(flat, ensure_ascii=False))
        faults.append(fault)
    limits.check_columns_early(len(schema))
    # Half a character is no UTF-8, and becomes a question mark.
    content = "\n".join(flat_lines).encode(errors="replace")
    schema = {name.encode(errors="replace").decode(): dtype for name, dtype in schema.items()}
    wanted = {name: dtype for name, dtype in schema.items() if is_wanted(name) or name.endswith(PAIRS_SUFFIX)}
    return Parsed(
        _read(content, wanted, ignore_errors=True), list(schema), pl.Series(faults, dtype=pl.String)
    )


def _merged(usual: Parsed, odd: Parsed, is_odd: pl.Series) -> Parsed:
    """With dotted names, as if Python had taken every line."""
    columns: dict[str, pl.Series] = {}
    for name, values in _leaves(usual.values):
        name += "" if values.dtype == pl.String else PAIRS_SUFFIX
        while name in columns:
            name += "_"
        columns[name] = only(values, ~is_odd)
    places = only(is_odd.cum_sum().cast(pl.Int64) - 1, is_odd)
    for name, values in _leaves(odd.values):
        columns[name] = first_of(values.gather(places), *([columns[name]] if name in columns else []))
    faults = None if odd.faults is None else odd.faults.gather(places)
    return Parsed(pl.DataFrame(columns), [*usual.names, *odd.names], faults)

"""The values of JSON lines, as text. There are three ways to them, and a line reads the same on each.

Polars parses whole lines. Where few values are wanted, they are cut out first. Python takes the odd lines.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from usage_platform.sources import json_cells, json_depth, json_objects, json_shapes, limits
from usage_platform.sources.json_shapes import DataType, Shape
from usage_platform.sources.reading import ROW
from usage_platform.sources.values import first_of, only

IsWanted = Callable[[str], bool]
PairsType = Callable[[str], DataType | None]

# Sets a list of pairs apart from other values under the same key.
PAIRS_SUFFIX = "[]"
# Each cut searches the keys anew, so many cuts are slower than one parse.
MOST_CUTS = 32

# Polars shuffles the keys of a larger object, differently in each process.
_MOST_ORDERED_KEYS = 32
# From a text that was cut within an emoji. Polars makes a NUL of it.
_HALF_A_CHARACTER = r"\\u[dD][89abAB]..(?:[^\\]|\\[^u])"
_NOT_FINITE = r"[:,\[]\s*(?:NaN|-?Infinity)\s*[,\]}]"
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
    is_odd = lines.str.contains(_HALF_A_CHARACTER)
    usual = _parse_together(_without(lines, is_odd), is_wanted, pairs)
    if usual is None and json_shapes.are_many(lines):
        is_odd |= ~json_cells.are_valid(lines) | ~lines.str.starts_with("{") | lines.str.contains(_NOT_FINITE)
        usual = _parse_together(_without(lines, is_odd), is_wanted, pairs) if is_odd.any() else None
    if usual is None:
        return _parse_each(lines, is_wanted, pairs)
    for _, values in _leaves(usual.values):
        if values.dtype == pl.String and (is_list := values.str.starts_with("[")).any():
            is_odd |= _has_large_object(only(values, is_list))
    if not is_odd.any():
        return usual
    return _merged(usual, _parse_each(lines.filter(is_odd), is_wanted, pairs), is_odd)


def _without(lines: pl.Series, is_odd: pl.Series) -> pl.Series:
    return only(lines, ~is_odd).fill_null("{}") if is_odd.any() else lines


def _parse_together(lines: pl.Series, is_wanted: IsWanted, pairs: PairsType) -> Parsed | None:
    """None if there is a bad line, or a key that is an object in only some lines."""
    try:
        shape = json_shapes.of_all(lines, lambda name: pairs(name) is not None)
        limits.check_columns(len(shape.names) // 2)  # before the cells take any memory; callers count exactly
        schema = shape.as_text(is_wanted)
        if shape.is_exact and 0 < len(list(_paths(schema))) <= MOST_CUTS:
            values = _cut(lines, schema, shape)
        else:
            values = _read(json_shapes.joined(lines), schema)
            if values.height != lines.len() or any(_holds_objects(column, lines) for column in values):
                return None
        lists = [name for name in shape.pair_keys if name in values]
        typed = values.with_columns(values[name].str.json_decode(pairs(name)) for name in lists)
    except pl.exceptions.PolarsError:
        return None
    return Parsed(typed, shape.names)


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


def _cut(lines: pl.Series, schema: Mapping[str, DataType], shape: Shape) -> pl.DataFrame:
    """What `_read` would give."""
    cells = iter(json_cells.cut(lines, list(_paths(schema))))

    def column(dtype: DataType, is_pairs: bool = False) -> pl.Series:
        if isinstance(dtype, pl.Struct):
            return pl.DataFrame({field.name: column(field.dtype) for field in dtype.fields}).to_struct()
        found = next(cells)
        found = only(found, found != "null")
        return found if is_pairs or found.null_count() == found.len() else _cell_text(found)

    return pl.DataFrame({name: column(dtype, name in shape.pair_keys) for name, dtype in schema.items()})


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


def _has_large_object(lists: pl.Series) -> pl.Series:
    found = (lists.str.count_matches('": ', literal=True) > _MOST_ORDERED_KEYS).fill_null(False)
    brackets = lists.filter(found).str.replace_all(json_depth.STRING, "")
    is_large = brackets.is_null()
    while brackets.str.contains(r"\{[^{}]*\}").any():
        is_large |= brackets.str.contains(rf"\{{(?:[^{{}}:]*:){{{_MOST_ORDERED_KEYS + 1}}}")
        brackets = brackets.str.replace_all(r"\{[^{}]*\}", "")
    return found.scatter(found.arg_true(), is_large)


def _parse_each(lines: pl.Series, is_wanted: IsWanted, pairs: PairsType) -> Parsed:
    """Python rewrites each line with dotted keys. Polars still reads the values, so they come out alike."""
    json_depth.check(lines)
    schema: dict[str, DataType] = {}
    flat_lines, faults = [], []
    for line in lines:
        flat, fault = json_objects.flat_object(line)
        for name in [name for name, item in flat.items() if isinstance(item, list)]:
            if dtype := pairs(name):
                flat[name + PAIRS_SUFFIX] = [item for item in flat.pop(name) if isinstance(item, dict)]
                schema[name + PAIRS_SUFFIX] = dtype
            elif json_objects.has_large_object(flat[name], _MOST_ORDERED_KEYS):
                flat[name] = json.dumps(flat[name], ensure_ascii=False)
        schema.update((name, pl.String) for name in flat if name not in schema)
        flat_lines.append(json.dumps(flat, ensure_ascii=False))
        faults.append(fault)
    limits.check_columns(len(schema) // 2)
    # Half a character is no UTF-8, and becomes a question mark.
    content = "\n".join(flat_lines).encode(errors="replace")
    schema = {name.encode(errors="replace").decode(): dtype for name, dtype in schema.items()}
    wanted = {name: dtype for name, dtype in schema.items() if is_wanted(name) or name.endswith(PAIRS_SUFFIX)}
    return Parsed(_read(content, wanted, True), list(schema), pl.Series(faults, dtype=pl.String))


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

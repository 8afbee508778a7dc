"""Finds every key that some lines of JSON have.

Inferring a schema from all lines takes longer than reading them. So it is inferred from a sample,
and from the few lines that a pattern of the sample's keys does not match.
"""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import polars as pl

from usage_platform.sources import limits
from usage_platform.sources.json import depth as json_depth
from usage_platform.sources.values.series import DataType

SAMPLE_LINES = 200
_MOST_NAMES_IN_PATTERN = 400
_SCALAR = rf"{json_depth.STRING}|-?[0-9][0-9eE.+-]*|true|false|null"


@dataclass(frozen=True)
class Shape:
    schema: pl.Schema
    pair_keys: dict[str, list[str]]  # of each list of {key, value}
    # Every line was seen to have an object, a list or a scalar just where the schema has one.
    is_exact: bool = False

    @property
    def names(self) -> list[str]:
        leaves = [leaf for name, dtype in self.schema.items() for leaf in leaf_names(name, dtype)]
        return leaves + [f"{name}.{key}" for name, keys in self.pair_keys.items() for key in keys]

    def as_text(self, is_wanted: Callable[[str], bool]) -> dict[str, DataType]:
        """The wanted part of the schema, with text for every leaf, so that no id becomes a number."""
        return _as_text(self.schema, is_wanted)

    def misfits(self, lines: pl.Series) -> pl.Series:
        fields = {name: _pattern(dtype, self.pair_keys.get(name)) for name, dtype in self.schema.items()}
        return lines.filter(~lines.str.contains(f"^ *{_object(fields)} *$"))


def are_many(lines: pl.Series) -> bool:
    return lines.len() >= 10 * SAMPLE_LINES


def of_all(lines: pl.Series, holds_pairs: Callable[[str], bool]) -> Shape:
    if not are_many(lines):
        return _infer(lines, holds_pairs)
    sample = lines.gather_every(lines.len() // SAMPLE_LINES)
    shape = _infer(sample, holds_pairs)
    if len(shape.names) > _MOST_NAMES_IN_PATTERN:
        return _infer(lines, holds_pairs)
    if (others := shape.misfits(lines)).is_empty():
        return replace(shape, is_exact=True)
    seen = pl.concat([sample, others])
    shape = _infer(seen, holds_pairs)
    is_exact = len(shape.names) <= _MOST_NAMES_IN_PATTERN and shape.misfits(seen).is_empty()
    return replace(shape, is_exact=is_exact)


def joined(lines: pl.Series) -> bytes:
    buffer = io.BytesIO()
    lines.to_frame().write_csv(buffer, include_header=False, quote_style="never")
    return buffer.getvalue()


def leaf_names(name: str, dtype: DataType) -> list[str]:
    if isinstance(dtype, pl.Struct):
        return [leaf for field in dtype.fields for leaf in leaf_names(f"{name}.{field.name}", field.dtype)]
    return [name]


def _infer(lines: pl.Series, holds_pairs: Callable[[str], bool]) -> Shape:
    json_depth.check(lines)  # lines that fit a shape are no deeper than those that it is from
    if are_many(lines):
        # Inference takes lines times keys, which is minutes where every line has a key of its own.
        keys_anywhere = lines.str.extract_all(r'"[^"\\]*" *:').explode().n_unique()
        limits.check_columns_early(keys_anywhere)
    schema = pl.scan_ndjson(joined(lines), infer_schema_length=None).collect_schema()
    lists = [name for name, dtype in schema.items() if isinstance(dtype, pl.List) and holds_pairs(name)]
    if not lists:
        return Shape(schema, {})
    pairs = lines.str.json_decode(pl.Struct(dict.fromkeys(lists, pl.List(pl.Struct({"key": pl.String})))))
    keys = {name: pairs.struct.field(name).explode().struct.field("key").unique() for name in lists}
    return Shape(schema, {name: sorted(found.drop_nulls()) for name, found in keys.items()})


def _as_text(
    fields: Mapping[str, DataType], is_wanted: Callable[[str], bool], prefix: str = ""
) -> dict[str, DataType]:
    return {
        name: pl.Struct(_as_text(dtype.to_schema(), is_wanted, f"{prefix}{name}.") or {"": pl.String})
        if isinstance(dtype, pl.Struct)
        else pl.String
        for name, dtype in fields.items()
        if is_wanted(prefix + name)
    }


def _pattern(dtype: DataType, pair_keys: list[str] | None = None) -> str:
    """Matches values that add no key to the type. Whether they are valid JSON shows when they are read.

    DuckDB lets a comma before a closing bracket pass, and words such as `inf`. So these must not match.
    """
    if isinstance(dtype, pl.List):
        return rf"null|\[(?:[, ]*(?:{_pattern(dtype.inner, pair_keys)}))* *\]"
    if not isinstance(dtype, pl.Struct):
        return _SCALAR
    fields = {field.name: _pattern(field.dtype) for field in dtype.fields}
    if pair_keys:
        fields["key"] = "|".join(f'"{pl.escape_regex(key)}"' for key in pair_keys)
    return f"null|{_object(fields)}"


def _object(fields: dict[str, str]) -> str:
    members = "|".join(f'"{pl.escape_regex(name)}" *: *(?:{fields[name]})' for name in sorted(fields))
    return rf"\{{(?:[, ]*(?:{members}))* *\}}"

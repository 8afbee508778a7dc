"""Columns of any type as text."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from uuid import UUID

import polars as pl
from polars.datatypes import DataTypeClass

from usage_platform.core.hit import is_placeholder
from usage_platform.sources.values.distinct import distinct_values

DataType = pl.DataType | DataTypeClass

_NO = pl.Series([False])
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "falsch", "faux"), False),
}


def nulls(height: int, dtype: DataType = pl.String) -> pl.Series:
    return _one_null(dtype).new_from_index(0, height)


@lru_cache(maxsize=100)
def _one_null(dtype: DataType) -> pl.Series:
    return pl.Series(dtype=dtype).clear(1)


def only(values: pl.Series, where: pl.Series) -> pl.Series:
    """Null wherever the condition is false or null."""
    return values.zip_with(where, _one_null(values.dtype))


def label(text: str, where: pl.Series) -> pl.Series:
    """The text wherever the condition is true, and null elsewhere."""
    return only(pl.Series([text]).new_from_index(0, where.len()), where)


def is_one_of(values: pl.Series, names: Sequence[str]) -> pl.Series:
    """Whether a value is one of these names, which are lower-case letters alone. Never null."""
    return _passes(values, lambda each: each.str.to_lowercase().str.replace_all("[^a-z]", "").is_in(names))


def matches(values: pl.Series, pattern: str) -> pl.Series:
    """Whether each of some values that repeat a lot holds the pattern. Never null."""
    return _passes(values, lambda each: each.str.contains(pattern))


def _passes(values: pl.Series, test: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Tests each distinct value once."""
    distinct = values.drop_nulls().unique()
    if (passed := distinct.filter(test(distinct))).is_empty():
        return _NO.new_from_index(0, values.len())
    return values.is_in(passed.implode()).fill_null(False)


def first_in_list(values: pl.Series) -> pl.Series:
    """Text as it is, and of a JSON list its first item."""
    if not values.str.starts_with("[").any():
        return values
    is_list = values.str.contains(r'^\[(?:"|[0-9]*\]$)')
    return only(values, is_list).str.json_path_match("$[0]").zip_with(is_list, values)


def all_start_visibly(values: pl.Series) -> bool:
    """Whether every text starts with visible ASCII, which shows at a glance that none is blank."""
    return not values.null_count() and ((values >= "!") & (values < "\x7f")).all()


def has_padding(values: pl.Series) -> bool:
    """Whether any text starts or ends with white space."""
    # Looking at two bytes rules out nearly every text.
    last = values.cast(pl.Binary).bin.get(-1, null_on_oob=True)
    suspects = values.filter((values < "!") | (values >= "\x7f") | (last < ord("!")) | (last >= 0x7F))
    return bool((suspects.str.strip_chars() != suspects).any())


def without_placeholders(values: pl.Series) -> pl.Series:
    if not values.count():
        return values
    return values.to_frame("v").select(pl.when(~is_placeholder(pl.col("v"))).then("v")).to_series()


def first_of(*choices: pl.Series) -> pl.Series:
    """Each row's first value that is not null."""
    values = choices[0]
    for other in choices[1:]:
        if values.null_count() == values.len():
            values = other
        elif values.null_count() and other.null_count() < other.len():
            values = values.zip_with(values.is_not_null(), other)
    return values


def packed(columns: Sequence[pl.Series]) -> list[pl.Series]:
    """Each row's values moved to the front, so that a name does not depend on what other rows hold."""
    present = pl.select(
        pl.concat_list(column.alias(str(n)) for n, column in enumerate(columns)).list.drop_nulls()
    )
    return [present.to_series().list.get(place, null_on_oob=True) for place in range(len(columns))]


def plain(values: pl.Series) -> pl.Series:
    """Without an extension type, and without its name: polars takes one like `^a$` for a pattern."""
    values = values.alias("")
    return values.ext.storage() if isinstance(values.dtype, pl.BaseExtension) else values


def as_text(values: pl.Series) -> pl.Series:
    """Empty text and NaN are null. A whole number has no `.0`: pandas stores ids with gaps as floats."""
    dtype = values.dtype
    if values.null_count() == values.len():
        return nulls(values.len())
    if dtype.is_float():
        values = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif dtype.is_nested():
        wrapped = values.to_frame("v").select(_encodable(pl.col("v"), dtype).alias("v")).to_struct()
        values = only(wrapped.struct.json_encode().str.slice(len('{"v":')).str.head(-1), values.is_not_null())
    elif dtype == pl.Binary:
        distinct = values.drop_nulls().unique()
        spelled = pl.Series([_spell(value) for value in distinct], dtype=pl.String)
        values = values.replace_strict(distinct, spelled, default=None, return_dtype=pl.String)
    elif dtype == pl.Duration:
        values = values.dt.to_string("iso")
    elif dtype.is_temporal() and dtype != pl.Time:
        values = only(values, values.cast(pl.Date, strict=False).to_physical().abs() < 3_000_000).cast(
            pl.String
        )
    elif dtype != pl.String:
        values = values.cast(pl.String)
    is_empty = values == ""
    return only(values, ~is_empty) if is_empty.any() else values


def as_truths(values: pl.Series) -> pl.Series:
    """Null where a value is no word or number for true or false."""
    if values.dtype == pl.Boolean:
        return values
    words, places = distinct_values(as_text(values))
    truths = words.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)
    return truths.gather(places)


def as_json(rows: pl.DataFrame) -> pl.Series:
    """Each row as a JSON object of the columns that it fills."""
    texts = pl.DataFrame({column.name: as_text(plain(column)) for column in rows})
    filled = (
        {name: value for name, value in row.items() if value is not None}
        for row in texts.iter_rows(named=True)
    )
    return pl.Series([json.dumps(row, ensure_ascii=False) for row in filled], dtype=pl.String)


def _spell(value: bytes) -> str:
    text = value.decode(errors="backslashreplace")
    is_text = text.isprintable() and text.encode() == value
    return text if is_text else str(UUID(bytes=value)) if len(value) == 16 else value.hex()


def _encodable(column: pl.Expr, dtype: DataType) -> pl.Expr:
    """Polars cannot write bytes as JSON."""
    if isinstance(dtype, pl.Struct):
        fields = (_encodable(column.struct[f.name], f.dtype).alias(f.name) for f in dtype.fields)
        return pl.when(column.is_not_null()).then(pl.struct(fields)) if dtype.fields else pl.lit(None)
    if isinstance(dtype, pl.Map):
        return _encodable(column.map.entries(), pl.List(pl.Struct({"key": dtype.key, "value": dtype.value})))
    if isinstance(dtype, pl.List | pl.Array):
        return column.cast(pl.List(dtype.inner)).list.eval(_encodable(pl.element(), dtype.inner))
    return column.bin.encode("hex") if dtype == pl.Binary else column

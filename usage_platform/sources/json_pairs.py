"""Lists of {key, value} in JSON. A value is text, or is typed as in GA4's export."""

from typing import Any

import polars as pl

from usage_platform.sources import json_objects
from usage_platform.sources.json_shapes import DataType

SET_AT = "set_timestamp_micros"
_TYPED_VALUE = dict.fromkeys(("string_value", "int_value", "float_value", "double_value"), pl.String)
_TYPED_KEYS = {*_TYPED_VALUE, SET_AT}

TEXT = pl.List(pl.Struct({"key": pl.String, "value": pl.String}))
TYPED = pl.List(pl.Struct({"key": pl.String, "value": pl.Struct(_TYPED_VALUE)}))


def fits(found: DataType, dtype: DataType | None) -> bool:
    """Whether lists that were inferred as `found` lose no value when they are read as `dtype`."""
    if dtype == TEXT or not isinstance(found, pl.List) or not isinstance(found.inner, pl.Struct):
        return True
    value = found.inner.to_schema().get("value", pl.Null)
    return value.to_schema().keys() <= _TYPED_KEYS if isinstance(value, pl.Struct) else value == pl.Null


def may_be_other_lists(lists: pl.Series) -> pl.Series:
    """At least those that `fitted` takes for no list of pairs."""
    return ((lists.list.len() > 0) & lists.list.first().struct.field("key").is_null()).fill_null(False)


def fitted(items: list[Any], dtype: DataType) -> list[dict[str, Any]] | None:
    """The pairs in the form of `dtype`. None if the list holds only other things."""
    pairs = [item for item in items if isinstance(item, dict) and item.get("key") is not None]
    if items and not pairs:
        return None
    form = json_objects.ungarbled if dtype == TEXT else _typed
    return [{"key": pair["key"], "value": form(pair.get("value"))} for pair in pairs]


def _typed(value: object) -> object:
    if isinstance(value, dict) and (not value or not _TYPED_KEYS.isdisjoint(value)):
        return value
    return {"string_value": json_objects.ungarbled(value)}

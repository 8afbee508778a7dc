"""Lists of {key, value} in JSON. A value is text, or is typed as in GA4's export."""

from typing import Any

import polars as pl

from usage_platform.sources.json import objects as json_objects
from usage_platform.sources.values.series import DataType

SET_AT = "set_timestamp_micros"
_TYPED_VALUE = dict.fromkeys(("string_value", "int_value", "float_value", "double_value"), pl.String)
_TYPED_KEYS = {*_TYPED_VALUE, SET_AT}
_MEMBERS = {"key", "value"}

TEXT = pl.List(pl.Struct({"key": pl.String, "value": pl.String}))
TYPED = pl.List(pl.Struct({"key": pl.String, "value": pl.Struct(_TYPED_VALUE)}))


def are_whole(lists: pl.Series, found: DataType) -> bool:
    """Whether lists that were inferred as `found` have lost no value by being read as `TEXT` or `TYPED`."""
    if not isinstance(found, pl.List) or not isinstance(found.inner, pl.Struct):
        return True
    members = found.inner.to_schema()
    if members.keys() - _MEMBERS and _lack(lists, "value").any():
        return False
    if lists.dtype == TEXT or (value := members.get("value", pl.Null)) == pl.Null:
        return True
    return isinstance(value, pl.Struct) and all(
        field.name in _TYPED_KEYS and not field.dtype.is_nested() for field in value.fields
    )


def may_hold_others(lists: pl.Series) -> pl.Series:
    return _lack(lists, "key")


def set_apart(items: list[Any], dtype: DataType) -> tuple[list[dict[str, Any]], list[Any]]:
    """The pairs in the form of `dtype`, and the other items."""
    form = json_objects.ungarbled if dtype == TEXT else _typed
    pairs = [{"key": item["key"], "value": form(item.get("value"))} for item in items if _is_pair(item)]
    return pairs, [item for item in items if item is not None and not _is_pair(item)]


def _lack(lists: pl.Series, member: str) -> pl.Series:
    return lists.list.eval(pl.element().struct.field(member).is_null()).list.any().fill_null(False)


def _is_pair(item: object) -> bool:
    """Some writers leave out a value that is null."""
    return isinstance(item, dict) and item.get("key") is not None and ("value" in item or len(item) == 1)


def _typed(value: object) -> dict[str, object]:
    """A type that GA4 does not have counts too, if no other is filled."""
    if isinstance(value, dict):
        filled = {name: value[name] for name in value if name != SET_AT and value[name] not in (None, "")}
        if known := [name for name in _TYPED_VALUE if name in filled]:
            value = filled[known[0]]
        elif len(filled) <= 1:
            value = next(iter(filled.values()), None)
    return {"string_value": json_objects.ungarbled(value)}

"""Lists of {key, value} in JSON. A value is plain, or is typed as in GA4's export."""

from typing import Any, Literal

Kind = Literal["plain", "typed"]

SET_AT = "set_timestamp_micros"
TYPES = ("string_value", "int_value", "float_value", "double_value")


def set_apart(items: list[Any], kind: Kind) -> tuple[list[tuple[object, object]], list[Any]]:
    """The keys and values of the pairs, and the other items."""
    found = [(item["key"], item.get("value")) for item in items if _is_pair(item)]
    if kind == "typed":
        found = [(key, _untyped(value)) for key, value in found]
    return found, [item for item in items if item is not None and not _is_pair(item)]


def _is_pair(item: object) -> bool:
    """Some writers leave out a value that is null."""
    return isinstance(item, dict) and item.get("key") is not None and ("value" in item or len(item) == 1)


def _untyped(value: object) -> object:
    """A type that GA4 does not have counts too, if no other is filled."""
    if isinstance(value, dict):
        filled = {name: value[name] for name in value if name != SET_AT and value[name] not in (None, "")}
        if known := [name for name in TYPES if name in filled]:
            return filled[known[0]]
        if len(filled) <= 1:
            return next(iter(filled.values()), None)
    return value

"""One line of JSON at a time, in Python: slow, but it takes any line and can name its fault."""

import json
import math
import re
from typing import Any


def flat_object(line: str) -> tuple[dict[str, Any], str | None]:
    """The line's leaves by their dotted names, and what is wrong with it."""
    flat: dict[str, Any] = {}
    try:
        value = _DECODER.decode(line)
    except ValueError as error:
        cause = (
            "it is not UTF-8 text (see source.encoding)" if "\\x" in line else str(error).partition(":")[0]
        )
        if cause == "Extra data" and re.search(r"}[\s,]*{", line):
            cause = "several objects share one line. Write a line break after each"
        return flat, f"malformed JSON: {cause}"
    if not isinstance(value, dict):
        return flat, "malformed JSON: it is not an object"
    _flatten(value, "", flat)
    return flat, None


def _flatten(value: dict[str, Any], prefix: str, flat: dict[str, Any]) -> None:
    for key, item in value.items():
        name = prefix + key
        if isinstance(item, dict):
            _flatten(item, f"{name}.", flat)
            continue
        while name in flat:
            name += "_"
        flat[name] = item


def has_large_object(value: object, most_keys: int) -> bool:
    if isinstance(value, dict):
        return len(value) > most_keys or has_large_object(list(value.values()), most_keys)
    return isinstance(value, list) and any(has_large_object(item, most_keys) for item in value)


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is repeated keeps its first value, as with polars."""
    found = dict(members)
    return found if len(found) == len(members) else found | dict(reversed(members))


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) < 39 else digits


def _fraction(digits: str) -> float | str | None:
    value = float(digits)
    return None if math.isnan(value) else digits if math.isinf(value) else value


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_integer, parse_float=_fraction, parse_constant=_fraction
)

"""One line of JSON at a time, in Python: slow, but it takes any line and can name its fault."""

import json
import math
import re
from typing import Any

# When polars writes a list as text, it shuffles the keys of a larger object, anew in each process,
ORDERED_KEYS = 32
# and it does not escape these.
_NEEDS_ESCAPE = re.compile(r"[\\\x00-\t\x0b\x0c\x0e-\x1f]")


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


def pairs_in(items: list[Any], has_text_values: bool) -> list[dict[str, Any]]:
    pairs = [item for item in items if isinstance(item, dict)]
    return [pair | {"value": ungarbled(pair.get("value"))} for pair in pairs] if has_text_values else pairs


def ungarbled(value: object) -> object:
    """A list or object as its JSON text, if polars would write that wrongly."""
    is_nested = isinstance(value, list | dict)
    return json.dumps(value, ensure_ascii=False) if is_nested and _is_garbled(value) else value


def _is_garbled(value: object) -> bool:
    if isinstance(value, dict):
        return len(value) > ORDERED_KEYS or _is_garbled([*value, *value.values()])
    if isinstance(value, list):
        return any(map(_is_garbled, value))
    return isinstance(value, str) and bool(_NEEDS_ESCAPE.search(value))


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

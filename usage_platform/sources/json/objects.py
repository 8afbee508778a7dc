"""One line of JSON at a time, in Python: slow, but it takes any line and can name its fault."""

import json
import math
import re
from typing import Any

# When polars writes a list as text, it shuffles the keys of a larger object, anew in each process,
ORDERED_KEYS = 32
# and it does not escape these, nor anything in a key.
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
    for key, item in dict.items(value):  # without repeats
        name = prefix + key
        if isinstance(item, dict):
            _flatten(item, f"{name}.", flat)
            continue
        while name in flat:
            name += "_"
        flat[name] = item


def ungarbled(value: object) -> object:
    """A list or object as its JSON text, if polars would write that wrongly."""
    is_nested = isinstance(value, list | dict)
    return json.dumps(value, ensure_ascii=False) if is_nested and _is_garbled(value) else value


def _is_garbled(value: object) -> bool:
    if isinstance(value, dict):
        members = value.items()
        return len(members) > ORDERED_KEYS or any(
            '"' in key or "\n" in key or "\r" in key or _is_garbled([key, item]) for key, item in members
        )
    if isinstance(value, list):
        return any(map(_is_garbled, value))
    return isinstance(value, str) and bool(_NEEDS_ESCAPE.search(value))


class _WithRepeats(dict[str, Any]):
    """As with polars, a repeated key has its first value, and all of them in the object's JSON text."""

    def __init__(self, members: list[tuple[str, Any]]) -> None:
        super().__init__(dict(members) | dict(reversed(members)))
        self._members = members

    def items(self) -> Any:
        return self._members


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(members)
    return found if len(found) == len(members) else _WithRepeats(members)


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) < 39 else digits


def _fraction(digits: str) -> float | str | None:
    value = float(digits)
    return None if math.isnan(value) else digits if math.isinf(value) else value


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_integer, parse_float=_fraction, parse_constant=_fraction
)

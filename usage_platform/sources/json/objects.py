"""Reads one line of JSON at a time with Python's parser. What it gives defines how a line is read."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate
from typing import Any

from usage_platform.sources import limits
from usage_platform.sources.json import pairs
from usage_platform.sources.json.keys import Keys

TOO_DEEP = "malformed JSON: it is nested too deeply"
_STRING_OR_START = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')


@dataclass(frozen=True, slots=True)
class Fraction:
    """A number with a point or an exponent, as it is written."""

    digits: str

    def value(self) -> int | float | str:
        number = float(self.digits)
        if math.isinf(number):
            return self.digits
        return int(Decimal(repr(number))) if number.is_integer() else number


def decode(line: str) -> dict[str, Any] | str:
    """The line's object, or what is wrong with the line."""
    if _is_too_deep(line):
        return TOO_DEEP
    try:
        value = _DECODER.decode(line)
    except ValueError as error:
        cause = (
            "it is not UTF-8 text (see source.encoding)" if "\\x" in line else str(error).partition(":")[0]
        )
        if cause == "Extra data" and re.search(r"}[\s,]*{", line):
            cause = "several objects share one line. Write a line break after each"
        return f"malformed JSON: {cause}"
    return value if isinstance(value, dict) else "malformed JSON: it is not an object"


def _is_too_deep(line: str) -> bool:
    if line.count("{") + line.count("[") <= limits.NESTING:
        return False
    brackets = re.findall(r"[{}\[\]]", _STRING_OR_START.sub("", line))
    return max(accumulate(1 if each in "{[" else -1 for each in brackets), default=0) > limits.NESTING


def leaves(found: dict[str, Any], keys: Keys) -> Iterator[tuple[str, object]]:
    """An object's values by their dotted names. Those of pairs come last, and so give way to other keys."""
    last: list[tuple[str, object]] = []
    for name, value in _flattened(found, ""):
        if isinstance(value, list) and (kind := keys.pairs(name)):
            members, others = pairs.set_apart(value, kind)
            last += [(f"{name}.{key}", item) for written, item in members if (key := text(written))]
            value = others or None
        yield name, value
    yield from last


def _flattened(found: dict[str, Any], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in dict.items(found):  # without repeats
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def text(value: object, is_id: bool = False) -> str | None:
    """A value as a column holds it: `2.0` is `2`, and a list stays JSON. An id keeps `1.10`."""
    if isinstance(value, Fraction):
        digits, value = value.digits, value.value()
        if is_id and "e" not in digits.lower() and not (isinstance(value, int) and abs(value) < 10**15):
            return digits
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")
    if value is None:
        return None
    return whole_characters(value if isinstance(value, str) else _ENCODER.encode(value))


def text_of_json(cell: str) -> str | None:
    return text(_DECODER.decode(cell))


def whole_characters(written: str) -> str:
    """Makes a question mark of half a character, which a text that was cut within an emoji ends with."""
    return written if written.isascii() else written.encode(errors="replace").decode()


class _WithRepeats(dict[str, Any]):
    """A repeated key has its first value, and all of them in the object's JSON text."""

    def __init__(self, members: list[tuple[str, Any]]) -> None:
        super().__init__(dict(members) | dict(reversed(members)))
        self._members = members

    def items(self) -> Any:
        return self._members


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(members)
    return found if len(found) == len(members) else _WithRepeats(members)


def _integer(digits: str) -> int | str:
    """Python refuses to convert thousands of digits."""
    return int(digits) if len(digits) < 39 else digits


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=_integer,
    parse_float=Fraction,
    parse_constant=lambda word: None if word == "NaN" else word,
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=Fraction.value)

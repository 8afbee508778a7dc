"""Learns from some lines what their keys hold, and tells by a pattern which other lines hold nothing else."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from usage_platform.sources.json.keys import Keys
from usage_platform.sources.json.objects import Fraction, whole_characters
from usage_platform.sources.json.pairs import SET_AT, TYPES, Kind

# Objects that fill few of many keys are read as maps, whose cost follows the values and not the keys.
MANY_KEYS, _MOST_KEYS, _KEYS_PER_VALUE = 64, 300, 8
# A pattern can be nested only so far.
_DEEPEST = 16

# Only what every parser reads alike: no half of a character, `NaN`, `-0` or number beyond a float.
_HEX = "[0-9a-fA-F]"
_CHARACTER = (
    rf"[0-9a-cefA-CEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
)
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:{_CHARACTER}))*"'
_PLAIN = f"{_STRING}|0|-?[1-9][0-9]*|true|false"
_SCALAR = rf"{_PLAIN}|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+|(?:\.[0-9]+)?[eE][+-]?[0-9][0-9]?)"


@dataclass
class Shape:
    """All that a key was seen to hold. It may always be null."""

    name: str = ""
    # What the names of the keys within it start with.
    prefix: str = ""
    # False within a list that stays text, too: the keys in there need not be known.
    is_wanted: bool = True
    has_scalars: bool = False
    has_fractions: bool = False
    fields: dict[str, "Shape"] | None = None
    items: "Shape | None" = None
    pairs: Kind | None = None
    is_map: bool = False
    _objects: int = 0
    _members: int = 0
    _types: set[str] = field(default_factory=lambda: {TYPES[0]})

    def learn(self, value: object, keys: Keys, depth: int = 0) -> None:
        """Widens the shape, so that every line that fitted still does."""
        if depth > _DEEPEST or value is None:
            return
        if isinstance(value, dict):
            self._learn_object(value, keys, depth)
        elif not isinstance(value, list):
            self.has_scalars = True
            self.has_fractions |= isinstance(value, Fraction)
        elif self.is_wanted and (kind := keys.pairs(self.name)):
            self._types.update(_filled_types(value))
            self.pairs, self.items = kind, _pair(kind, self._types)
        else:
            self.items = self.items or Shape(is_wanted=False)
            for item in value:
                self.items.learn(item, keys, depth + 1)

    def _learn_object(self, found: dict[str, object], keys: Keys, depth: int) -> None:
        fields = self.fields = self.fields or {}
        for key, value in found.items():
            if key not in fields:
                # DuckDB names no field of a struct by these.
                self.is_map = (
                    self.is_map or not key or not key.isprintable() or key.lower() in map(str.lower, fields)
                )
                name = self.prefix + key
                fields[key] = Shape(name, f"{name}.", self.is_wanted and keys.is_wanted(name))
            fields[key].learn(value, keys, depth + 1)
        self._objects, self._members = self._objects + 1, self._members + len(found)
        most = min(max(MANY_KEYS, _KEYS_PER_VALUE * self._members // self._objects), _MOST_KEYS)
        self.is_map |= len(fields) > most

    def names(self) -> Iterator[str]:
        """Of the leaves."""
        for each in (self.fields or {}).values():
            yield from [whole_characters(each.name)] if each.fields is None else each.names()

    def fits(self, lines: pl.Series) -> pl.Series:
        """Whether each line is an object of this shape. Only a missing or repeated comma gets past it."""
        return lines.str.contains(rf"^[ \t]*{self._object_pattern()}[ \t\r]*$", strict=False).fill_null(False)

    @property
    def is_nested(self) -> bool:
        return self.fields is not None or self.items is not None

    def object_type(self) -> object:
        """The type of its objects, as DuckDB's `from_json` takes it."""
        wanted = {key: each.type() for key, each in (self.fields or {}).items() if each.is_wanted}
        return wanted or {"\t": "BOOLEAN"}  # a struct needs a field

    def pairs_type(self) -> object:
        return [self.items and self.items.object_type()]

    def type(self) -> object:
        """JSON wherever no other type would keep all of the values as they are."""
        if self.fields is not None:
            # A map is cut by itself.
            return "JSON" if self.has_scalars or self.items or self.is_map else self.object_type()
        if self.items is not None:
            return self.pairs_type() if self.pairs and not self.has_scalars else "JSON"
        return "JSON" if self.has_fractions else "VARCHAR"

    def _pattern(self) -> str:
        choices = ["null"]
        if self.has_scalars:
            choices.append(_SCALAR if self.has_fractions else _PLAIN)
        if self.fields is not None:
            choices.append(self._object_pattern())
        if self.items is not None:
            choices.append(rf"\[(?:[, ]*(?:{self.items._pattern()}))* *\]")
        return "|".join(choices)

    def _object_pattern(self) -> str:
        takes_any_key = self.is_map or not self.is_wanted
        keys_by_value: dict[str, list[str]] = {f"null|{_SCALAR}": [_STRING]} if takes_any_key else {}
        for key, each in (self.fields or {}).items():
            if key.isprintable() and (each.is_nested or not takes_any_key):
                keys_by_value.setdefault(each._pattern(), []).extend(_spellings(key))
        members = "|".join(f"(?:{'|'.join(keys)}) *: *(?:{value})" for value, keys in keys_by_value.items())
        return rf"\{{(?:[, ]*(?:{members}))* *\}}" if members else r"\{ *\}"


def _spellings(key: str) -> list[str]:
    written = {json.dumps(key), json.dumps(key, ensure_ascii=False), json.dumps(key).replace("/", r"\/")}
    return sorted(map(pl.escape_regex, written))


def _scalar(has_fractions: bool = False) -> Shape:
    return Shape(has_scalars=True, has_fractions=has_fractions)


def _pair(kind: Kind, filled: set[str]) -> Shape:
    """Of a typed value, only the `filled` types are cut. The others must be null."""
    types = {name: Shape(is_wanted=False) for name in TYPES}
    types |= {name: _scalar(name.startswith(("float", "double"))) for name in TYPES if name in filled}
    typed = Shape(fields={**types, SET_AT: Shape(is_wanted=False, has_scalars=True)})
    return Shape(
        fields={"key": _scalar(), "value": typed if kind == "typed" else _scalar(has_fractions=True)}
    )


def _filled_types(items: list[object]) -> Iterator[str]:
    for item in items:
        if isinstance(item, dict) and isinstance(value := item.get("value"), dict):
            yield from (name for name in TYPES if value.get(name) is not None)

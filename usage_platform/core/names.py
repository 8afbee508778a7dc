"""The names that users type: hit fields, and what to say about a name that is not known."""

import difflib
from collections.abc import Iterable

from usage_platform.core import hit
from usage_platform.core.errors import UsageError

ANY_OPEN_FIELD = ("ids.<key>", "properties.<name>")


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    """A message that names the nearest choice, if one is near, and lists all."""
    choices = list(choices)
    near = nearest(name, choices)
    hint = f" Did you mean `{near}`?" if near else ""
    return f"unknown {what} `{name}`.{hint} Choose from: {', '.join(choices)}."


def nearest(name: str, choices: Iterable[str]) -> str | None:
    name = name.lower()
    spellings = {choice.lower(): choice for choice in choices if "<" not in choice}
    if name in spellings:
        return spellings[name]
    holding = [spelling for spelling in spellings if f".{name}." in f".{spelling}."]
    near = holding or difflib.get_close_matches(name, spellings, n=1)
    return spellings[near[0]] if near else None


def nearest_field(name: str, fields: Iterable[str]) -> str | None:
    """The field whose last part is nearest to that of an id or property. Their common start says nothing."""
    by_ending = {field.partition(".")[2]: field for field in sorted(fields)} | {f: f for f in hit.FIELDS}
    near = nearest(name.partition(".")[2], by_ending)
    return by_ending[near] if near else None


def spelled_as_stored(name: str) -> str:
    group, _, key = name.strip().partition(".")
    if key and hit.is_open_field(f"{group.lower()}."):
        return f"{group.lower()}.{hit.slug(key)}"
    return name.strip().lower()


def hit_field(name: str) -> str:
    field = spelled_as_stored(name)
    if field in hit.FIELDS or (hit.is_open_field(field) and not field.endswith(".")):
        return field
    raise UsageError(unknown("field", name, [*hit.FIELDS, *ANY_OPEN_FIELD]))


def dimension_column(name: str) -> str:
    """The column of the derived tables for a dimension, given its field or its column."""
    field = spelled_as_stored(name)
    built_in = {field: column for column, field in hit.DIMENSIONS.items()}
    return built_in.get(field) or field.removeprefix("properties.").replace(".", "_")

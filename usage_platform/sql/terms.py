"""Typed parts of a condition, and what can be done to them whether they come from SQL or from YAML."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime

import polars as pl

from usage_platform.core import dates
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import TIMESTAMP

Constant = str | bool | int | float | date | datetime

TYPES: dict[str, pl.DataType] = {
    "STRING": pl.String(),
    "BOOL": pl.Boolean(),
    "INT64": pl.Int64(),
    "FLOAT64": pl.Float64(),
    "DATE": pl.Date(),
    "TIMESTAMP": TIMESTAMP,
}
NUMBERS = ("INT64", "FLOAT64")
COMPARISONS: dict[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class Term:
    expr: pl.Expr
    kind: str
    """A key of `TYPES`, or NULL for the bare literal."""
    label: str
    """What messages call it."""
    value: Constant | None = None
    """Set for a literal."""


def column(name: str, dtype: pl.DataType) -> Term:
    expr = pl.col(name)
    for kind, known in TYPES.items():
        if dtype == known:
            return Term(expr, kind, name)
    if dtype.is_numeric():
        kind = "INT64" if dtype.is_integer() else "FLOAT64"
    elif isinstance(dtype, pl.Datetime):
        kind = "TIMESTAMP"
    elif isinstance(dtype, pl.Categorical | pl.Enum | pl.Null):
        kind = "STRING"
    else:
        raise UsageError(f"`{name}` holds nested values, which a condition cannot use.")
    return Term(expr.cast(TYPES[kind], strict=False), kind, name)


def constant(value: Constant | None, kind: str, label: str) -> Term:
    return Term(pl.lit(value, TYPES.get(kind)), kind, label, value)


def typed(text: str, kind: str, timezone: str) -> Term:
    """Reads text that a user typed as a value of the kind."""
    value: Constant | None = None
    if kind == "STRING":
        value = text
    elif kind == "BOOL":
        value = _TRUTH.get(text.strip().lower())
    elif kind in NUMBERS:
        value, kind = number(text), "FLOAT64"
    elif moment := dates.absolute(text, timezone):
        is_day = ":" not in text and moment.hour == 0
        value = moment.astimezone(UTC) if kind == "TIMESTAMP" else moment.date() if is_day else None
    if value is None:
        examples = {"BOOL": "yes or no", "DATE": "2026-01-31", "TIMESTAMP": "2026-01-31 08:00:00"}
        raise UsageError(f"`{text}` is no {kind}. Write it like {examples.get(kind, '12.5')}.")
    return constant(value, kind, repr(text))


def number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def expect(term: Term, *kinds: str) -> Term:
    if term.kind == "NULL":
        return constant(None, kinds[0], term.label)
    if term.kind not in kinds:
        raise UsageError(f"`{term.label}` is {term.kind}, where {' or '.join(kinds)} is needed.")
    return term


def alike(terms: Sequence[Term], timezone: str) -> list[Term]:
    """Gives terms one type, as far as BigQuery does so unasked."""
    kinds = {term.kind for term in terms} - {"NULL"}
    if kinds == set(NUMBERS):
        return [Term(term.expr.cast(pl.Float64), "FLOAT64", term.label, term.value) for term in terms]
    if len(kinds) == 2 and (times := kinds & {"DATE", "TIMESTAMP"}) and "STRING" in kinds:
        (kind,) = times
        terms = [typed(term.value, kind, timezone) if isinstance(term.value, str) else term for term in terms]
        kinds = {term.kind for term in terms} - {"NULL"}
    if len(kinds) > 1:
        one, other = [next(term for term in terms if term.kind == kind) for kind in sorted(kinds)][:2]
        mend = "Quote text, leave numbers and TRUE bare, or convert one with SAFE_CAST(... AS type)."
        raise UsageError(f"`{one.label}` is {one.kind} but `{other.label}` is {other.kind}. {mend}")
    return [expect(term, *kinds or ["INT64"]) for term in terms]


def is_among(subject: Term, choices: Sequence[Term], timezone: str) -> pl.Expr:
    """SQL's IN: null if the subject is null, or if nothing matches and a choice is null."""
    if not choices:
        return pl.lit(False)
    subject, *choices = alike([subject, *choices], timezone)
    values = [choice.value for choice in choices]
    if len(values) > 4 and None not in values:
        return subject.expr.is_in(pl.lit(values, pl.List(TYPES[subject.kind])))
    return pl.any_horizontal(subject.expr == choice.expr for choice in choices)


def like(text: pl.Expr, pattern: str) -> pl.Expr:
    """SQL's LIKE, in which a backslash makes the next character plain."""
    tokens = re.findall(r"\\.?|%+|.", pattern, re.DOTALL)
    if tokens[-1:] == ["\\"]:
        raise UsageError(f"the pattern `{pattern}` ends in a lone backslash. Double it.")
    open_start = bool(tokens) and tokens[0].startswith("%")
    open_end = bool(tokens) and tokens[-1].startswith("%")
    inner = tokens[open_start : len(tokens) - open_end]
    if any(token[0] in "%_" for token in inner):
        parts = [{"%": ".*", "_": "."}.get(token[0]) or pl.escape_regex(token[-1]) for token in inner]
        return text.str.contains(
            regexp(f"(?s){'^' * (not open_start)}{''.join(parts)}{'$' * (not open_end)}")
        )
    plain = "".join(token[-1] for token in inner)
    if open_start:
        return text.str.contains(plain, literal=True) if open_end else text.str.ends_with(plain)
    return text.str.starts_with(plain) if open_end else text == plain


def regexp(pattern: str) -> str:
    """The pattern, if the engine that will run it accepts it."""
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        found = re.search(r"^error: (.*)", str(error), re.MULTILINE)
        cause = found[1] if found else str(error).splitlines()[0]
        raise UsageError(
            f"`{pattern}` is no valid regular expression: {cause}. "
            "Use RE2 syntax, with a backslash before a character that is meant as itself."
        ) from None
    return pattern


def matches_any(text: pl.Expr, patterns: Sequence[str]) -> pl.Expr:
    patterns = [_unpadded(regexp(pattern)) for pattern in patterns]
    # One pass is much quicker than many, but some patterns do not join, such as two that name a group alike.
    with suppress(UsageError):
        return text.str.contains(regexp("|".join(f"(?:{pattern})" for pattern in patterns)))
    return pl.any_horizontal(text.str.contains(pattern) for pattern in patterns)


def _unpadded(pattern: str) -> str:
    """Shortens `.*word.*` to `word`, which finds the same values several times faster."""
    padded = re.fullmatch(r"(?:\.\*)?([\w /:=&-]+)(?:\.\*)?", pattern)
    return padded[1] if padded else pattern


def as_text(term: Term) -> pl.Expr:
    """The text that BigQuery's CAST gives."""
    if term.kind == "FLOAT64":
        return term.expr.cast(pl.String).str.strip_suffix(".0")
    if term.kind == "TIMESTAMP":
        return term.expr.dt.to_string("%F %T%.f+00")
    return term.expr if term.kind == "STRING" else term.expr.cast(pl.String)

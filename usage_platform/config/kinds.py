"""The kinds of value in `usage.yaml`: each is checked, and brought to one spelling."""

import re
from collections.abc import Callable
from datetime import date
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, WrapValidator

from usage_platform.core import dates, names
from usage_platform.core.errors import UsageError
from usage_platform.core.hit import DIMENSIONS, slug
from usage_platform.sql import terms

# Beyond it, a converted amount might not fit the decimals that it is summed in.
HIGHEST_RATE = 1e9
OPERATORS = (
    *terms.COMPARISONS,
    *("in", "not in", "like", "not like", "regexp", "not regexp", "is", "is not", "is null", "is not null"),
)


def _checked(check: Callable[[str], str]) -> AfterValidator:
    def validate(text: str) -> str:
        try:
            return check(text)
        except UsageError as error:
            raise ValueError(str(error)) from None

    return AfterValidator(validate)


def _shaped(pattern: str, what: str) -> AfterValidator:
    def validate(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"`{text}` is no {what}.")
        return text

    return AfterValidator(validate)


def _date(text: str) -> str:
    dates.resolve(text, "UTC")
    return text


def _period(text: str) -> str:
    found = re.fullmatch(r"0*([1-9][0-9]{0,4}) *(day|week|month|year)s?", text.strip().lower())
    if not found or (found[2] != "day" and len(found[1]) > 3):
        raise UsageError(f"`{text}` is no period. Write days, weeks, months or years, such as `13 months`.")
    return f"{found[1]} {found[2]}{'' if found[1] == '1' else 's'}"


def _fixed_day(value: object) -> object:
    if not isinstance(value, str):
        return value
    if moment := dates.absolute(value, "UTC"):
        return moment.date()
    raise ValueError(f"`{value}` is no fixed date. Write it with the year first, such as 2026-01-31.")


def _operator(text: str) -> str:
    words = " ".join(text.lower().replace("_", " ").split())
    operator = {"==": "=", "<>": "!="}.get(words, words)
    if operator not in OPERATORS:
        raise ValueError(f"{names.unknown('operator', text, OPERATORS)} Put symbols in quotes.")
    return operator


def _rule_field(name: str) -> str:
    return "submission_date" if name.lower() == "submission_date" else names.hit_field(name)


def _id_key(name: str) -> str:
    if not (key := name.strip().lower().removeprefix("ids.")):
        raise UsageError("this is empty. Name an id, such as `email`.")
    return slug(key)


def _usage_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]{1,100}", name):
        raise UsageError(f"`{name}` becomes part of column names. Use letters from a to z, digits and `_`.")
    return name.lower()


def _currency(code: str) -> str:
    if not re.fullmatch(r"[A-Za-z]{3}", code.strip()):
        raise UsageError(f"`{code}` is no currency. Write its three-letter ISO code, such as USD or EUR.")
    return code.strip().upper()


def _rate(given: object) -> float:
    rate = terms.number(str(given))
    if rate is None or not 0 < rate <= HIGHEST_RATE:
        raise ValueError(f"`{given}` is no rate. Write a number above 0 with a decimal point, such as 1.08.")
    return float(rate)


def _column_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
        raise UsageError(f"`{name}` becomes a column's name. Use a letter, then letters, digits and `_`.")
    return name.lower()


def dimension_field(name: str) -> str:
    """The hit field that an entry of `clients.dimensions` names."""
    try:
        return DIMENSIONS.get(name.lower()) or names.hit_field(name)
    except UsageError as error:
        raise ValueError(f"{error} For a column of your own, write `properties.{name}`.") from None


def _distinct_keys(given: object, validate: Callable[[object], dict[str, str]]) -> dict[str, str]:
    checked = validate(given)
    if isinstance(given, dict) and len(checked) < len(given):
        raise ValueError("two keys differ only in case or punctuation, so they name one thing. Keep one.")
    return checked


def _one_or_more(value: object) -> object:
    """A lone entry counts as a list of one, unless it may be several that lack their brackets or dashes."""
    is_word = isinstance(value, str) and not re.search(r"[\s,;]|^-", value)
    return [value] if is_word or isinstance(value, dict) else value


OneOrMore = BeforeValidator(_one_or_more)
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Distinct = AfterValidator(lambda values: tuple(dict.fromkeys(values)))
DistinctKeys = WrapValidator(_distinct_keys)

DateText = Annotated[str, _checked(_date)]
Period = Annotated[str, _checked(_period)]
FixedDay = Annotated[date, BeforeValidator(_fixed_day)]
TimeZone = Annotated[str, _checked(dates.zone_name)]
Regexp = Annotated[str, _checked(terms.regexp)]
Operator = Annotated[str, AfterValidator(_operator)]
HitField = Annotated[str, _checked(names.hit_field)]
RuleField = Annotated[str, _checked(_rule_field)]
IdKey = Annotated[str, _checked(_id_key)]
Currency = Annotated[str, _checked(_currency)]
Rate = Annotated[float, BeforeValidator(_rate)]
UsageName = Annotated[str, _checked(_usage_name)]
ColumnName = Annotated[str, _checked(_column_name)]
Dimension = Annotated[str, _checked(names.dimension_column)]
Location = Annotated[
    str, _shaped(r"(?s)(gs|s3)://[^/*?\[]+(/.*)?|(?!\w+://).*\S.*", "local path, gs:// or s3:// address")
]

_PROJECT = r"(?:[a-z0-9.-]+:)?[a-z][a-z0-9-]{0,29}"
_DATASET = r"[A-Za-z0-9_]{1,1024}"
_TABLE = r"[\w-]{1,1024}"
ProjectId = Annotated[str, _shaped(_PROJECT, "project id. Use lower-case letters, digits and hyphens")]
DatasetId = Annotated[str, _shaped(_DATASET, "dataset id. Use letters, digits and underscores")]
TableId = Annotated[str, _shaped(_TABLE, "table id. Use letters, digits, underscores and hyphens")]
TablePath = Annotated[
    str, _shaped(rf"(?:{_PROJECT}\.)?{_DATASET}\.{_TABLE}\*?", "table. Write project.dataset.table")
]

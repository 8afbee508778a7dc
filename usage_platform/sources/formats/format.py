"""How a format says where each field of a hit comes from."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

import polars as pl

from usage_platform.core.hit import slug
from usage_platform.sources.columns import Columns
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.numbers import read_numbers

# A column that fills one of these fields is a property as well.
SHARED_FIELDS = (
    *("is_passive", "currency", "order_id", "sequence"),
    *("campaign.source", "campaign.medium", "campaign.name", "campaign.click_id"),
)


@dataclass(frozen=True)
class Rule:
    """A field that is worked out from the `inputs` columns. `compute` also gets the store's secret."""

    inputs: tuple[str, ...]
    compute: Callable[[Columns, Reading, bytes], pl.Series]
    can_fail: bool = True
    # The columns that it reads become properties too.
    is_shared: bool = False


def column(*names: str) -> Rule:
    """The first of these columns that has a value."""
    return Rule(names, lambda columns, *_: columns.raw(*names))


def shared(rule: Rule) -> Rule:
    """The same rule, whose columns also stay properties."""

    def compute(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
        with columns.borrowed():
            return rule.compute(columns, reading, secret)

    return replace(rule, compute=compute, is_shared=True)


def _product(factors: list[str]) -> Rule:
    def compute(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
        amounts = [read_numbers(columns.raw(name), reading.decimal) for name in factors]
        # Infinite means unreadable, also times zero. Rounding takes away what binary fractions add.
        return reduce(operator.mul, amounts).fill_nan(math.inf).round(9)

    return shared(Rule(tuple(factors), compute))


def _mapped(ours: str, theirs: str) -> Rule:
    """`tstamp: day + time` joins a date and a time of day, and `revenue: count * price` multiplies."""
    day, plus, time = theirs.partition(" + ")
    if ours == "tstamp" and plus:
        return Rule((day, time), lambda columns, *_: columns.text(day) + " " + columns.text(time))
    if ours == "revenue" and "*" in theirs.strip("*"):
        return _product([factor.strip() for factor in theirs.split("*")])
    return shared(column(theirs)) if ours in SHARED_FIELDS else column(theirs)


def properties(*names: str) -> dict[str, Rule]:
    return {f"properties.{slug(name)}": column(name) for name in names}


@dataclass(frozen=True)
class Format:
    rules: Mapping[str, Rule]
    # Records whose every key becomes a property, and what to put before the key.
    property_records: Mapping[str, str] = field(default_factory=dict)
    keeps_all_columns: bool = False
    # Columns that no other format has together: `init` recognises a file by them. `a|b` is either.
    signature: tuple[str, ...] = ()

    def with_columns(self, mapping: Mapping[str, str]) -> "Format":
        """With the user's `source.columns` in place of the format's own rules."""
        mapped = {ours: _mapped(ours, theirs) for ours, theirs in mapping.items()}
        return replace(self, rules={**self.rules, **mapped}) if mapped else self

    def inputs(self, *fields: str) -> tuple[str, ...]:
        return tuple(name for field in fields if field in self.rules for name in self.rules[field].inputs)

    def judged_inputs(self, *fields: str) -> tuple[str, ...]:
        """The columns in which a bad value makes these fields unreadable."""
        return self.inputs(*(field for field in fields if field in self.rules and self.rules[field].can_fail))

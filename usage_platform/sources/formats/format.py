"""How a format says where each field of a hit comes from."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import polars as pl

from usage_platform.core.hit import slug
from usage_platform.core.sparse import Values
from usage_platform.sources.columns import Columns, among, holds
from usage_platform.sources.reading import Reading
from usage_platform.sources.values.distinct import per_value
from usage_platform.sources.values.numbers import read_numbers

# A column that fills one of these fields is a property as well.
SHARED_FIELDS = (
    *("is_passive", "currency", "order_id", "sequence", "ids.account_id", "ids.previous_id"),
    *("campaign.source", "campaign.medium", "campaign.name", "campaign.click_id"),
)

Compute = Callable[[Columns, Reading, bytes], pl.Series]
# Gives the names and values of properties.
FindProperties = Callable[[Columns, Reading], Iterable[tuple[str, Values]]]


@dataclass(frozen=True)
class Rule:
    """A field that is worked out from the `inputs` columns. `compute` also gets the store's secret."""

    inputs: tuple[str, ...]
    compute: Compute
    # The inputs in which a bad value rejects the row, if not all of them.
    judged: tuple[str, ...] | None = None
    # The columns that it reads become properties too.
    is_shared: bool = False
    # Those of the inputs that only decide whether the others count.
    conditions: tuple[str, ...] = ()


def column(*names: str) -> Rule:
    """The first of these columns that has a value."""
    return Rule(names, lambda columns, *_: columns.raw(*names))


def conditional(names: tuple[str, ...], conditions: tuple[str, ...], compute: Compute) -> Rule:
    """A value from the columns `names`, which depends on what the `conditions` columns hold."""
    return Rule((*names, *conditions), compute, conditions=tuple(set(conditions) - set(names)))


def per_distinct(names: tuple[str, ...], compute: Compute) -> Compute:
    """The same computation, done once for each combination of values in `names`. It may read no others."""

    def for_every_row(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
        few, places = columns.distinct(names)
        return compute(few, reading, secret).gather(places)

    return for_every_row


def spelled(spellings: Mapping[str, str | None], *names: str) -> Rule:
    """As `column`, with some of the maker's values in our spelling."""
    return Rule(
        names, lambda columns, *_: per_value(lambda each: each.replace(dict(spellings)), columns.text(*names))
    )


def shared(rule: Rule) -> Rule:
    """The same rule, whose columns also stay properties."""

    def compute(columns: Columns, reading: Reading, secret: bytes) -> pl.Series:
        with columns.borrowed():
            return rule.compute(columns, reading, secret)

    return replace(rule, compute=compute, is_shared=True)


def _product(factors: list[str]) -> Rule:
    names = tuple(factor for factor in factors if not re.fullmatch(r"-?[0-9]*\.?[0-9]+", factor)) or tuple(
        factors
    )
    scale = math.prod(float(factor) for factor in factors if factor not in names)

    def compute(columns: Columns, reading: Reading, _: bytes) -> pl.Series:
        amounts = [read_numbers(columns.raw(name), reading.decimal) for name in names]
        # Infinite means unreadable, also times zero. Rounding takes away what binary fractions add.
        return (reduce(operator.mul, amounts) * scale).fill_nan(math.inf).round(9)

    return shared(Rule(names, compute))


def _mapped(ours: str, theirs: str) -> Rule:
    """An entry of `source.columns`: a column, `a or b`, `tstamp: day + time` or `revenue: count * price`."""
    day, plus, time = theirs.partition(" + ")
    if ours == "tstamp" and plus:
        return Rule((day, time), lambda columns, *_: columns.text(day) + " " + columns.text(time))
    if ours == "revenue" and "*" in theirs.strip("*"):
        return _product([factor.strip() for factor in theirs.split("*")])
    rule = column(*dict.fromkeys((theirs, *theirs.split(" or "))))
    return shared(rule) if ours in SHARED_FIELDS else rule


def properties(*names: str) -> dict[str, Rule]:
    return {f"properties.{slug(name)}": column(name) for name in names}


@dataclass(frozen=True)
class Format:
    rules: Mapping[str, Rule]
    # Records whose every key becomes a property, and what to put before the key.
    property_records: Mapping[str, str] = field(default_factory=dict)
    # Each fills its property where the row has none of that name: the user's traits, then other columns.
    traits: FindProperties = lambda *_: ()
    other_properties: FindProperties = lambda *_: ()
    keeps_all_columns: bool = False
    # With this pattern, every column is read but those that it matches and that no rule names.
    unread: str | None = None
    # Columns whose cells may hold JSON, beside those of every format.
    json_cells: tuple[str, ...] = ()
    # Names of the maker's tables whose rows do not say which they are from. See `Reading.table`.
    tables: tuple[str, ...] = ()
    # Whether the rows of one file that are equal in every column are one hit.
    has_copies: bool = False
    # Marks the rows that may differ in a column that was left out, and so are never copies.
    may_differ: Callable[[pl.DataFrame], pl.Series | None] = lambda _: None
    # Columns that no other format has together: `init` recognises a file by them. `a|b` is either.
    signature: tuple[str, ...] = ()

    def with_columns(self, mapping: Mapping[str, str]) -> "Format":
        """With the user's `source.columns` in place of the format's own rules."""
        mapped = {ours: _mapped(ours, theirs) for ours, theirs in mapping.items()}
        return replace(self, rules={**self.rules, **mapped}) if mapped else self

    def reads(self, name: str) -> bool:
        """Whether a column, or a key within one, is needed for the hits."""
        if self.keeps_all_columns or holds(name, self._named):
            return True
        if self.unread is not None:
            return not re.match(self.unread, name, re.IGNORECASE)
        return holds(name, tuple(f"{record}.*" for record in self.property_records))

    def columns(self, rows: pl.DataFrame, reading: Reading, wanted: Iterable[str] | None = None) -> Columns:
        """The wanted columns of the rows, or else all that the format reads."""
        is_wanted = self.reads if wanted is None else among(wanted)
        return Columns(rows, is_wanted, self.json_cells, reading.log_format, self.id_inputs)

    def table_in(self, name: str) -> str | None:
        """The last of `tables` that is a word of a delivery's name or of the folder that holds it."""
        words = re.findall("[a-z]+", "/".join(name.lower().split("/")[-2:]))
        return next((word for word in reversed(words) if word in self.tables), None)

    @cached_property
    def _named(self) -> tuple[str, ...]:
        return self.inputs(*self.rules)

    @cached_property
    def id_inputs(self) -> tuple[str, ...]:
        """The columns that ids are read from."""
        fields = (name for name in self.rules if name in ("client_id", "hit_id") or name.startswith("ids."))
        rules = (self.rules[name] for name in fields)
        names = (name for rule in rules for name in rule.inputs if name not in rule.conditions)
        return (*names, *(["ids.*"] if self.keeps_all_columns else []))

    def inputs(self, *fields: str) -> tuple[str, ...]:
        return tuple(name for field in fields if field in self.rules for name in self.rules[field].inputs)

    def judged_inputs(self, *fields: str) -> tuple[str, ...]:
        """The columns in which a bad value makes these fields unreadable."""
        rules = (self.rules[field] for field in fields if field in self.rules)
        return tuple(name for rule in rules for name in (rule.inputs if rule.judged is None else rule.judged))

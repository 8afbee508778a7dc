"""Metrics in BigQuery SQL as polars expressions.

A metric is computed in two stages: the values that each aggregate takes are collected in a list, and the
lists are reduced. A session that goes on past midnight only has to join its two lists.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl
from sqlglot import exp

from usage_platform.core.errors import UsageError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.sql import functions, terms
from usage_platform.sql.terms import NUMBERS, TYPES, Term
from usage_platform.sql.translation import Translator

_NAMES = "COUNT, COUNTIF, SUM, MIN, MAX, AVG, LOGICAL_OR and LOGICAL_AND"


def _sum(values: pl.Expr, kind: str) -> pl.Expr:
    if kind == "FLOAT64":
        return values.list.sum()
    # A sum beyond INT64 is null, and does not wrap around.
    return values.cast(pl.List(pl.Int128)).list.sum().cast(pl.Int64, strict=False)


# Aggregate -> the kinds that it takes (any, if none), that of its result (the same, if None), and how.
_AGGREGATES: dict[type[exp.Expr], tuple[tuple[str, ...], str | None, Callable[[pl.Expr, str], pl.Expr]]] = {
    exp.Count: ((), "INT64", lambda values, kind: values.list.len()),
    exp.CountIf: (("BOOL",), "INT64", lambda values, kind: values.list.sum()),
    exp.Sum: (NUMBERS, None, _sum),
    exp.Avg: (NUMBERS, "FLOAT64", lambda values, kind: values.list.mean()),
    exp.Min: ((), None, lambda values, kind: values.list.min()),
    exp.Max: ((), None, lambda values, kind: values.list.max()),
    exp.LogicalOr: (("BOOL",), None, lambda values, kind: values.list.max()),
    exp.LogicalAnd: (("BOOL",), None, lambda values, kind: values.list.min()),
}


@dataclass(frozen=True)
class MetricTranslator(Translator):
    """Translates SQL around aggregates to an expression over lists, and notes what goes into those."""

    # By the name of its list, which no user's column can have: the value that each hit gives.
    arguments: dict[str, Term] = field(default_factory=dict)

    def term(self, node: exp.Expr) -> Term:
        if isinstance(node, exp.Column | exp.Dot):
            label = functions.label(node)
            raise UsageError(f"`{label}` stands outside an aggregate. Put it in one of {_NAMES}.")
        if type(node) in _AGGREGATES:
            return self._aggregate(node)
        if isinstance(node, exp.AggFunc | exp.Window):
            raise UsageError(f"`{functions.label(node)}` is not supported. The aggregates are {_NAMES}.")
        return super().term(node)

    def _aggregate(self, node: exp.Expr) -> Term:
        kinds, result, reduce = _AGGREGATES[type(node)]
        label, is_distinct = functions.label(node), isinstance(node.this, exp.Distinct)
        given = [*(node.this.expressions if is_distinct else [node.this]), *node.expressions]
        if len(given) != 1 or given[0] is None:
            raise UsageError(f"`{label}`: an aggregate takes one argument.")
        if given[0].find(exp.AggFunc):
            raise UsageError(f"`{label}`: an aggregate cannot hold another.")
        is_star = isinstance(node, exp.Count) and isinstance(given[0], exp.Star)
        of_hits = Translator(self.columns, self.open_fields, self.timezone)
        argument = terms.expect(of_hits.term(exp.true() if is_star else given[0]), *kinds or TYPES)
        name = f"_values_{fingerprint(given[0].sql('bigquery', comments=False), argument.kind)}"
        self.arguments[name] = argument
        values = pl.col(name).list.unique(maintain_order=True) if is_distinct else pl.col(name)
        value = reduce(values, argument.kind)
        if not isinstance(node, exp.Count | exp.CountIf):
            value = pl.when(values.list.len() > 0).then(value)
        kind = result or argument.kind
        return Term(value.cast(TYPES[kind]), kind, label)

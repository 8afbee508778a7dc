"""Translates the operators of BigQuery SQL to polars. Functions are in `functions`."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from usage_platform.core import hit, names
from usage_platform.core.errors import UsageError
from usage_platform.sql import functions, terms
from usage_platform.sql.terms import NUMBERS, Term

_COMPARISONS: dict[type[exp.Expr], Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
    exp.NullSafeEQ: pl.Expr.eq_missing,
    exp.NullSafeNEQ: pl.Expr.ne_missing,
}
_OPERATORS = "AND, OR, NOT, comparisons, IS, IN, BETWEEN, LIKE, CASE, + - * / & ||"


@dataclass(frozen=True)
class Translator:
    columns: Mapping[str, pl.DataType]
    open_fields: bool
    timezone: str

    def truth(self, node: exp.Expr) -> pl.Expr:
        return terms.expect(self.term(node), "BOOL").expr

    def term(self, node: exp.Expr) -> Term:
        node = node.this if isinstance(node, exp.SafeFunc) else node
        if isinstance(node, exp.Paren):
            return self.term(node.this)
        if isinstance(node, exp.Column | exp.Dot):
            return self._column(node)
        if isinstance(node, exp.Literal | exp.RawString | exp.HexString | exp.Boolean | exp.Null | exp.Neg):
            return self._literal(node)
        if (test := self._test(node)) is not None:
            return Term(test, "BOOL", functions.label(node))
        if type(node) not in functions.FUNCTIONS:
            raise _unsupported(node)
        return functions.call(node, self.term, self.timezone)

    def _test(self, node: exp.Expr) -> pl.Expr | None:
        if isinstance(node, exp.And | exp.Or):
            join = pl.all_horizontal if isinstance(node, exp.And) else pl.any_horizontal
            return join([self.truth(part) for part in node.flatten(unnest=False)])
        if isinstance(node, exp.Not):
            return ~self.truth(node.this)
        if compare := _COMPARISONS.get(type(node)):
            return compare(*self._alike(node.this, node.expression))
        if isinstance(node, exp.Between) and not node.args.get("symmetric"):
            value, low, high = self._alike(node.this, node.args["low"], node.args["high"])
            return (value >= low) & (value <= high)
        if isinstance(node, exp.In):
            return terms.is_among(self.term(node.this), [*map(self.term, _listed(node))], self.timezone)
        if isinstance(node, exp.Like):
            return self._like(node)
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            return self.term(node.this).expr.is_null()
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Boolean):
            return self.truth(node.this).eq_missing(node.expression.this)
        return None

    def _alike(self, *nodes: exp.Expr) -> list[pl.Expr]:
        return [term.expr for term in terms.alike([*map(self.term, nodes)], self.timezone)]

    def _like(self, node: exp.Like) -> pl.Expr:
        text, right = terms.expect(self.term(node.this), "STRING").expr, node.expression
        patterns = [right]
        if isinstance(right, exp.Any | exp.All):
            patterns = right.this.expressions if isinstance(right.this, exp.Tuple) else [right.this]
        if not patterns:
            raise _unsupported(node)
        tests = [terms.like(text, functions.quoted(self.term(pattern))) for pattern in patterns]
        tests = [~test for test in tests] if node.args.get("negate") else tests
        return pl.all_horizontal(tests) if isinstance(right, exp.All) else pl.any_horizontal(tests)

    def _column(self, node: exp.Column | exp.Dot) -> Term:
        if not all(isinstance(part, exp.Column | exp.Dot | exp.Identifier) for part in node.walk()):
            raise _unsupported(node)
        typed = ".".join(part.name for part in node.parts)
        name = names.spelled_as_stored(typed)
        known = {column.lower(): column for column in self.columns}
        if column := known.get(typed.lower()) or known.get(name):
            return terms.column(column, self.columns[column])
        if self.open_fields and hit.is_open_field(name):
            return terms.column(name, pl.String())
        choices = [*self.columns, *(names.ANY_OPEN_FIELD if self.open_fields else ())]
        is_value = "." not in typed and node.arg_key in ("expression", "expressions")
        hint = f" If it is text, put it in quotes: '{typed}'." if is_value else ""
        raise UsageError(names.unknown("column", typed, choices) + hint)

    def _literal(self, node: exp.Expr) -> Term:
        label = functions.label(node)
        if isinstance(node, exp.Neg):
            inner = terms.expect(self.term(node.this), *NUMBERS)
            if isinstance(inner.value, int | float):
                return terms.constant(-inner.value, inner.kind, label)
            return replace(inner, expr=-inner.expr, label=label)
        if isinstance(node, exp.Null):
            return terms.constant(None, "NULL", label)
        if isinstance(node, exp.Boolean):
            return terms.constant(node.this, "BOOL", label)
        if isinstance(node, exp.RawString) or node.is_string:
            return terms.constant(node.this, "STRING", label)
        if isinstance(node, exp.HexString) or node.name.isdecimal():
            whole = int(node.name[:30], 16 if isinstance(node, exp.HexString) else 10)
            if whole >= 2**63:
                raise UsageError(f"`{label}` is too large for INT64. If it is an id, put it in quotes.")
            return terms.constant(whole, "INT64", label)
        return replace(terms.typed(node.name, "FLOAT64", self.timezone), label=label)


def _listed(node: exp.In) -> list[exp.Expr]:
    unnest = node.args.get("unnest")
    if unnest and len(unnest.expressions) == 1 and isinstance(unnest.expressions[0], exp.Array):
        return list(unnest.expressions[0].expressions)
    if not node.expressions:
        raise UsageError(f"`{functions.label(node)}`: IN needs a list of values, such as ('a', 'b').")
    return list(node.expressions)


def _unsupported(node: exp.Expr) -> UsageError:
    return UsageError(
        f"`{functions.label(node)}` is not supported in a condition. "
        f"These are: {_OPERATORS}, and the functions {', '.join(functions.NAMES)}."
    )

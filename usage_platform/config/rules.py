"""The task file's rules as polars expressions over flat hits. None of them is ever null."""

from collections.abc import Iterable
from functools import lru_cache

import polars as pl

from usage_platform.config.models import ComputedDimension, Config, Transform, Where
from usage_platform.core import hit
from usage_platform.core.errors import UsageError
from usage_platform.sql import terms
from usage_platform.sql.conditions import Metric, compile_condition, compile_metric, compile_text

HIT_COLUMNS: dict[str, pl.DataType] = hit.FIELDS | {"submission_date": pl.Date()}


def selection(config: Config) -> pl.Expr:
    """Whether `extract.custom_where` and all of `load.where` select a hit for sessionizing."""
    tests = [*custom_where(config), *(where(rule, config.timezone) for rule in config.load.where)]
    return pl.all_horizontal(tests).fill_null(False) if tests else pl.lit(True)


def trashes(transform: Transform, timezone: str = "UTC") -> pl.Expr:
    """Whether the transform moves a hit to the trash."""
    field = _field(transform.field)
    if not transform.values:
        matches = pl.lit(False)
    elif transform.type == "filter_regexp":
        matches = terms.matches_any(terms.as_text(field), transform.values)
    else:
        values = [terms.typed(value, field.kind, timezone) for value in transform.values]
        matches = terms.is_among(field, values, timezone)
    return matches.fill_null(False) if transform.exclude else ~matches.fill_null(False)


def usage(config: Config) -> dict[str, pl.Expr]:
    """For each name in `clients.usage`, whether a hit counts as that usage."""
    return {
        name: hit_condition(sql, config.timezone).fill_null(False)
        for name, sql in config.clients.usage.items()
    }


def dimensions(config: Config) -> dict[str, pl.Expr]:
    """For each dimension's column, a hit's value."""
    entries = (*hit.DIMENSIONS.values(), *config.clients.dimensions)
    values = (dimension(entry, config.timezone) for entry in entries)
    return dict(zip(config.dimensions, values, strict=False))


def dimension(entry: str | ComputedDimension, timezone: str) -> pl.Expr:
    if isinstance(entry, str):
        return pl.col(entry)
    value = compile_text(entry.sql, HIT_COLUMNS, timezone)
    if not value.meta.root_names():
        raise UsageError("this takes no field of a hit, so every client would have the same value.")
    return value.cast(pl.String)


@lru_cache
def metric(sql: str, timezone: str) -> Metric:
    return compile_metric(sql, HIT_COLUMNS, timezone)


def fields_in(expressions: Iterable[pl.Expr]) -> set[str]:
    """The columns that the expressions take."""
    return {name for expression in expressions for name in expression.meta.root_names()}


@lru_cache
def hit_condition(sql: str, timezone: str) -> pl.Expr:
    return compile_condition(sql, HIT_COLUMNS, open_fields=True, timezone=timezone)


def custom_where(config: Config) -> list[pl.Expr]:
    """The condition of `extract.custom_where`, if it holds one."""
    if not config.extract.custom_where:
        return []
    from usage_platform.sql.parsing import as_appended

    sql = as_appended(config.extract.custom_where)
    return [] if sql is None else [hit_condition(sql, config.timezone)]


def where(rule: Where, timezone: str) -> pl.Expr:
    """One entry of `load.where`, with SQL's null logic."""
    field, operator = _field(rule.field), rule.operator
    if operator in ("is null", "is not null") and rule.value is not None:
        raise UsageError(f"`{operator}` takes no value. Remove it.")
    negated = operator == "!=" or "not" in operator
    if rule.value is None:
        says_null = "value" in rule.model_fields_set and operator in ("=", "!=", "is", "is not")
        if not says_null and not operator.endswith("null"):
            raise UsageError("`value` is missing. Add the value to compare the field with.")
        return field.expr.is_not_null() if negated else field.expr.is_null()
    texts = (rule.value,) if isinstance(rule.value, str) else rule.value
    if not texts:
        raise UsageError("`value` is an empty list. Add a value, or remove the entry.")
    if operator in ("<", "<=", ">", ">="):
        return _ordered(field, operator, texts, timezone)
    if operator.endswith("like"):
        test = pl.any_horizontal(terms.like(terms.as_text(field), text) for text in texts)
    elif operator.endswith("regexp"):
        test = terms.matches_any(terms.as_text(field), texts)
    else:
        if operator.endswith("in") and isinstance(rule.value, str) and "," in rule.value:
            raise UsageError(f"`{operator}` takes a list. Write the value as [a, b].")
        test = terms.is_among(field, [terms.typed(text, field.kind, timezone) for text in texts], timezone)
        test = test.fill_null(False) if operator.startswith("is") else test
    return ~test if negated else test


def _ordered(field: terms.Term, operator: str, texts: tuple[str, ...], timezone: str) -> pl.Expr:
    if len(texts) > 1:
        raise UsageError(f"`{operator}` compares with one value, not with a list.")
    if field.kind == "STRING" and terms.number(texts[0]) is not None:
        raise UsageError(
            f"`{field.label}` is text, in which 9 comes after 10. To compare numbers, write "
            f"`AND SAFE_CAST({field.label} AS FLOAT64) {operator} {texts[0]}` in extract.custom_where."
        )
    return terms.COMPARISONS[operator](field.expr, terms.typed(texts[0], field.kind, timezone).expr)


def _field(name: str) -> terms.Term:
    return terms.column(name, HIT_COLUMNS.get(name, pl.String()))

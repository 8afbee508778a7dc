"""Conditions, values and metrics in BigQuery SQL as polars expressions. Loads sqlglot only when called."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import polars as pl

from usage_platform.core.errors import UsageError
from usage_platform.sql import terms


class Metric(NamedTuple):
    # By the name of a list: the value that each row adds to it, unless that is null.
    arguments: Mapping[str, terms.Term]
    # The metric, from those lists.
    result: terms.Term


def compile_condition(
    sql: str, columns: Mapping[str, pl.DataType], *, open_fields: bool = False, timezone: str = "UTC"
) -> pl.Expr:
    """A boolean expression over a flat frame with these columns. As in SQL, it may be null.

    With `open_fields`, every `ids.*` and `properties.*` is a text column. Times without an offset are in
    `timezone`. The expression never raises: what BigQuery would fail on, such as a bad CAST, is null.
    """
    from usage_platform.sql.parsing import parse_condition
    from usage_platform.sql.translation import Translator

    with _bounded_depth():
        return Translator(columns, open_fields, timezone).truth(parse_condition(sql))


def compile_text(sql: str, columns: Mapping[str, pl.DataType], timezone: str) -> pl.Expr:
    """An expression of any type over hits, as the text that BigQuery's CAST gives."""
    from usage_platform.sql.parsing import parse_condition
    from usage_platform.sql.translation import Translator

    with _bounded_depth():
        return terms.as_text(Translator(columns, True, timezone).term(parse_condition(sql)))


def compile_metric(sql: str, columns: Mapping[str, pl.DataType], timezone: str) -> Metric:
    """An expression of aggregates over hits."""
    from usage_platform.sql.aggregates import MetricTranslator
    from usage_platform.sql.parsing import parse_condition

    translator = MetricTranslator(columns, True, timezone)
    with _bounded_depth():
        result = translator.term(parse_condition(sql))
    if not translator.arguments:
        raise UsageError("a metric needs an aggregate, such as COUNTIF(event = 'search').")
    return Metric(translator.arguments, result)


@contextmanager
def _bounded_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UsageError("the condition is nested too deeply. Use IN (...) for a long list.") from None

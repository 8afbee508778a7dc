"""Conditions in BigQuery SQL as polars expressions."""

from collections.abc import Mapping

import polars as pl

from usage_platform.core.errors import UsageError


def compile_condition(
    sql: str, columns: Mapping[str, pl.DataType], *, open_fields: bool = False, timezone: str = "UTC"
) -> pl.Expr:
    """A boolean expression over a flat frame with these columns. As in SQL, it may be null.

    With `open_fields`, every `ids.*` and `properties.*` is a text column. Times without an offset are in
    `timezone`. The expression never raises: what BigQuery would fail on, such as a bad CAST, is null.
    """
    from usage_platform.sql.parsing import parse_condition
    from usage_platform.sql.translation import Translator

    try:
        return Translator(columns, open_fields, timezone).truth(parse_condition(sql))
    except RecursionError:
        raise UsageError("the condition is nested too deeply. Use IN (...) for a long list.") from None

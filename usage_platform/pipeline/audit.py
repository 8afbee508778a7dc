"""Validates frames with their table's pandera schema."""

from datetime import date

import polars as pl
import polars.selectors as cs
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError, SchemaErrors

from usage_platform.config import Config
from usage_platform.core.errors import AuditError
from usage_platform.tables.spec import Table

_SAMPLE_ROWS = 5


def audit(table: Table, frame: pl.DataFrame, config: Config) -> None:
    """Raises an AuditError that names the day, the rule and some of the rows that break it."""
    try:
        # Stated here, so that no environment variable can turn the checks off.
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            table.schema(config).validate(frame)
    except SchemaErrors as errors:
        failure = _describe(table, frame, errors.schema_errors[0])
    except SchemaError as error:
        failure = _describe(table, frame, error)
    else:
        return
    # Raised out here, because pandera's own message quotes rows and must not be chained to it.
    raise failure


def _describe(table: Table, frame: pl.DataFrame, error: SchemaError) -> AuditError:
    rule = str(getattr(error.check, "name", None) or error.check)
    if error.schema is not None and error.schema.name != table.name:
        rule = f"{error.schema.name}: {rule}"
    elif isinstance(error.failure_cases, str):
        rule = f"{error.failure_cases}: {rule}"
    passed = error.check_output
    if isinstance(passed, pl.LazyFrame | pl.DataFrame):
        mask = passed.lazy().collect().to_series(-1)
        frame = frame.filter(~mask) if len(mask) == frame.height else frame
    day = frame[table.day_column].min() if table.day_column in frame.columns else None
    # Text can hold an id, and logs are beyond the reach of `forget`.
    sample = frame.head(_SAMPLE_ROWS).select(cs.numeric() | cs.temporal() | cs.boolean())
    rows = [{name: str(value) for name, value in row.items()} for row in sample.to_dicts()]
    return AuditError(table.name, day if isinstance(day, date) else None, rule, rows)

"""Validates frames with a pandera schema that is made from their table's declaration."""

from datetime import date

import pandera.polars as pa
import polars as pl
import polars.selectors as cs
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError, SchemaErrors

from usage_platform.core.errors import AuditError
from usage_platform.core.hit import OPEN_GROUPS
from usage_platform.tables.table import Table

_SAMPLE_ROWS = 5


def audit(table: Table, frame: pl.DataFrame) -> None:
    """Raises an AuditError that names the day, the rule and some of the rows that break it."""
    try:
        # Stated here, so that no environment variable can turn the checks off.
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            schema_of(table).validate(frame)
    except SchemaErrors as errors:
        failure = _describe(table, frame, errors.schema_errors[0])
    except SchemaError as error:
        failure = _describe(table, frame, error)
    else:
        return
    # Raised out here, because pandera's own message quotes rows and must not be chained to it.
    raise failure


def schema_of(table: Table) -> pa.DataFrameSchema:
    """The schema of the table's rows as they are held in memory."""
    columns = {
        name: pa.Column(
            pl.Categorical if column.is_category else column.dtype,
            nullable=column.is_nullable,
            description=column.description,
        )
        for name, column in table.columns.items()
    }
    if table.is_open:
        columns |= {
            rf"^{group[:-1]}\..+$": pa.Column(pl.String, nullable=True, regex=True, required=False)
            for group in OPEN_GROUPS
        }
    checks = [_check(name, rule) for name, rule in table.rules.items()]
    if table.key:
        checks.append(_unique([*filter(None, [table.day_column]), *table.key]))
    return pa.DataFrameSchema(columns, checks, strict=True, name=table.name, description=table.description)


def _check(name: str, rule: pl.Expr) -> pa.Check:
    return pa.Check(lambda data: data.lazyframe.select(rule), name=name)


def _unique(key: list[str]) -> pa.Check:
    def check(data: pa.PolarsData) -> bool | pl.LazyFrame:
        # Distinct hashes prove distinct keys, at a fraction of the cost. Only a clash needs the keys.
        hashed = pl.reduce(pl.Series.__xor__, [pl.col(name).hash(seed) for seed, name in enumerate(key)])
        hashes = data.lazyframe.drop_nulls(key).select(hashed).collect(engine="in-memory").to_series()
        if hashes.n_unique() == len(hashes):
            return True
        is_partial = pl.any_horizontal(pl.col(key).is_null())
        rows: pl.LazyFrame = data.lazyframe.select(pl.struct(key).is_unique() | is_partial)
        return rows

    return pa.Check(check, name=f"{', '.join(key)} is unique")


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
    # Text and the user's numbers can hold an id, and logs are beyond the reach of `forget`.
    ours = [name for name, column in table.columns.items() if not column.is_user_defined]
    numbers = cs.numeric() & cs.by_name(ours, require_all=False)
    sample = frame.head(_SAMPLE_ROWS).select(numbers | cs.temporal() | cs.boolean())
    rows = [{name: str(value) for name, value in row.items()} for row in sample.to_dicts()]
    return AuditError(table.name, day if isinstance(day, date) else None, rule, rows)

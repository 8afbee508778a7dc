"""Between polars columns, which are flat and dotted here, and BigQuery's nested fields."""

import re
from collections.abc import Mapping, Sequence

import polars as pl
import pyarrow as pa
from google.cloud.bigquery import SchemaField
from polars.datatypes import DataTypeClass

from usage_platform.core.errors import StoreError
from usage_platform.core.hit import TIMESTAMP

Dtypes = Mapping[str, pl.DataType]

_DTYPES: dict[str, pl.DataType] = {
    "STRING": pl.String(),
    "BOOLEAN": pl.Boolean(),
    "INTEGER": pl.Int64(),
    "FLOAT": pl.Float64(),
    "DATE": pl.Date(),
    "TIMESTAMP": TIMESTAMP,
}
_GROUPS = {"ids": "Other ids, by key.", "properties": "Every other column of the source, as text."}


def fields_of(columns: Dtypes, descriptions: Mapping[str, str], within: str = "") -> list[SchemaField]:
    """The columns as BigQuery's nested fields.

    None is REQUIRED: polars writes every column as optional, and pandera has checked for nulls.
    """
    groups: dict[str, dict[str, pl.DataType]] = {}
    for name, dtype in columns.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = dtype
    fields = []
    for head, group in groups.items():
        name = within + head
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,299}", head):
            raise StoreError(f"BigQuery takes no column called {name!r}. Rename it in source.columns.")
        field = {"name": head, "mode": "NULLABLE", "description": descriptions.get(name, _GROUPS.get(name))}
        if "" not in group:
            inner = [each.to_api_repr() for each in fields_of(group, descriptions, f"{name}.")]
            fields.append(field | {"type": "RECORD", "fields": inner})
        elif isinstance(dtype := group[""], pl.List):
            fields.append(field | {"type": _type_of(name, dtype.inner), "mode": "REPEATED"})
        else:
            fields.append(field | {"type": _type_of(name, dtype)})
    return [SchemaField.from_api_repr(field) for field in fields]


def dtypes_of(fields: Sequence[SchemaField], within: str = "") -> dict[str, pl.DataType]:
    """The columns as BigQuery takes and returns them. Leaves out types that only others can have added."""
    columns: dict[str, pl.DataType] = {}
    for field in fields:
        if field.fields:
            columns |= dtypes_of(field.fields, f"{within}{field.name}.")
        elif dtype := _DTYPES.get(field.field_type):
            columns[within + field.name] = pl.List(dtype) if field.mode == "REPEATED" else dtype
    return columns


def widened(fields: Sequence[SchemaField], wanted: Sequence[SchemaField]) -> list[SchemaField]:
    """`fields` as they are, each record followed by the wanted fields that it lacks."""
    merged = {field.name: field for field in fields}
    for new in wanted:
        old = merged.setdefault(new.name, new)
        if (old.field_type, old.mode) != (new.field_type, new.mode):
            raise StoreError(
                f"The column `{new.name}` is {old.field_type} in BigQuery and has to be {new.field_type}. "
                "Give the dimension or usage another name, or drop the column in BigQuery."
            )
        if old is not new and old.fields:
            inner = [field.to_api_repr() for field in widened(old.fields, new.fields)]
            merged[new.name] = SchemaField.from_api_repr(old.to_api_repr() | {"fields": inner})
    return list(merged.values())


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """Drops Google's type annotations, and makes BIGNUMERIC text: polars has neither."""
    return pa.schema(map(_plain, schema))


def _plain(field: pa.Field) -> pa.Field:
    kind = getattr(field.type, "storage_type", field.type)
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_plain, kind))
    elif pa.types.is_list(kind):
        kind = pa.list_(_plain(kind.value_field))
    elif pa.types.is_decimal256(kind):
        kind = pa.string()
    return pa.field(field.name, kind)


def _type_of(name: str, dtype: pl.DataType | DataTypeClass) -> str:
    if dtype.is_signed_integer():
        return "INTEGER"
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return "TIMESTAMP"
    for kind, known in _DTYPES.items():
        if dtype == known:
            return kind
    raise StoreError(f"The column `{name}` holds {dtype}, which this store does not write to BigQuery.")

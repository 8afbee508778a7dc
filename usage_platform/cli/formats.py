"""A result as an aligned table, CSV, JSON or Parquet."""

import io
import json
import re
from collections.abc import Iterator

import polars as pl

from usage_platform.cli.terminal import printable
from usage_platform.core.errors import UsageError

MAX_TABLE_ROWS = 100_000
NULL = "NULL"

_FORMULA = r"^(?:[\t\r]|\s*[=+\-@\uFF1D\uFF0B\uFF0D\uFF20])"
_NUMBER = r"^[+-]?[0-9]+(?:\.[0-9]+)?$"
_ROWS_AT_ONCE = 100_000


def as_table(frame: pl.DataFrame) -> Iterator[str]:
    """Aligned lines, with nothing cut off."""
    from rich.cells import cell_len

    if frame.height > MAX_TABLE_ROWS:
        raise UsageError(
            f"the result has {frame.height:,} rows, and a table shows up to {MAX_TABLE_ROWS:,}. "
            "Narrow it down, or use --format csv, json or parquet."
        )
    columns = []
    for column in _flat(frame):
        cells = [printable(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in _cells(column)]
        width = max(map(cell_len, cells))
        cells.insert(1, "-" * width)
        pad = str.rjust if column.dtype.is_numeric() else str.ljust
        columns.append([pad(cell, width + len(cell) - cell_len(cell)) for cell in cells])
    return ("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def as_csv(frame: pl.DataFrame) -> Iterator[str]:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    for start in range(0, max(frame.height, 1), _ROWS_AT_ONCE):
        columns = _flat(frame.slice(start, _ROWS_AT_ONCE))
        if start == 0:
            names = _for_csv(pl.Series([column.name for column in columns]))
            yield names.to_frame().transpose().write_csv(include_header=False)
        cells = {str(number): _for_csv(column) for number, column in enumerate(columns)}
        yield pl.DataFrame(cells).write_csv(include_header=False)


def as_json(frame: pl.DataFrame) -> Iterator[str]:
    """An array with one object per row, each on its own line."""
    separator = "\n"
    yield "["
    for rows in frame.iter_slices(_ROWS_AT_ONCE):
        lines = rows.select(_without_bytes(column) for column in rows).write_ndjson().rstrip("\n")
        # JSON lets these stand, but a terminal acts on them.
        lines = re.sub(
            "[\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: f"\\u{ord(found[0]):04x}", lines
        )
        yield separator + lines.replace("\n", ",\n")
        separator = ",\n"
    yield "\n]\n"


def as_parquet(frame: pl.DataFrame) -> memoryview:
    """In memory, because polars would report a full disk or a closed pipe as a fault of its own."""
    frame.write_parquet(file := io.BytesIO())
    return file.getbuffer()


def _flat(frame: pl.DataFrame) -> list[pl.Series]:
    """Structs become dotted columns, and lists JSON."""
    columns = []
    for column in map(_without_bytes, frame):
        if isinstance(column.dtype, pl.Struct):
            columns += [leaf.alias(f"{column.name}.{leaf.name}") for leaf in _flat(column.struct.unnest())]
        elif column.dtype.is_nested():
            wrapped = column.alias("").to_frame().to_struct().struct.json_encode()
            text = wrapped.str.strip_prefix('{"":').str.strip_suffix("}")
            columns.append(text.set(column.is_null(), None).alias(column.name))
        elif isinstance(column.dtype, pl.Categorical | pl.Enum):
            columns.append(column.cast(pl.String))
        elif isinstance(column.dtype, pl.Duration):
            columns.append(column.dt.to_string("iso"))
        else:
            columns.append(column)
    return columns


def _without_bytes(column: pl.Series) -> pl.Series:
    return column.to_frame().select(_base64(pl.first(), column.dtype).alias(column.name)).to_series()


def _base64(value: pl.Expr, dtype: pl.DataType | pl.datatypes.DataTypeClass) -> pl.Expr:
    """Bytes at any depth as base64, which is how BigQuery shows them."""
    if "Binary" not in str(dtype):
        return value
    if isinstance(dtype, pl.List):
        return value.list.eval(_base64(pl.element(), dtype.inner))
    if isinstance(dtype, pl.Struct):
        return value.struct.with_fields(_base64(pl.field(field.name), field.dtype) for field in dtype.fields)
    return value.bin.encode("base64") if dtype == pl.Binary else value


def _cells(column: pl.Series) -> list[str]:
    # The digits past the fifteenth are the noise of binary fractions.
    show = (lambda value: repr(float(f"{value:.15g}"))) if column.dtype.is_float() else _text
    return [column.name, *(NULL if value is None else show(value) for value in column)]


def _text(value: object) -> str:
    return json.dumps(value) if isinstance(value, bool) else str(value)


def _for_csv(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if column.dtype.time_zone else ""))
    if column.dtype != pl.String:
        return column
    is_formula = column.str.contains(_FORMULA) & ~column.str.contains(_NUMBER)
    return ("'" + column).zip_with(is_formula, column)

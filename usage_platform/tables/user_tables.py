"""Loads the tables that the files in `tables` declare, and checks their declarations and their rows."""

import hashlib
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from types import ModuleType

import polars as pl

from usage_platform.config import Config
from usage_platform.config.loading import SET_BY_LOADING
from usage_platform.core import names
from usage_platform.core.errors import UsageError, UsagePlatformError, UserTableError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.hit import TIMESTAMP
from usage_platform.tables.reserved import table_names
from usage_platform.tables.table import Column, Day, Table, required

_NAME = r"[a-z][a-z0-9_]{0,99}"
# What both stores give back unchanged.
_TYPES = (pl.String(), pl.Boolean(), pl.Int32(), pl.Int64(), pl.Float64(), pl.Date(), TIMESTAMP)
# The text of other errors can quote rows, and logs are beyond the reach of `forget`.
_QUOTABLE = (NameError, AttributeError, ImportError, pl.exceptions.ColumnNotFoundError)


def read_files(config: Config) -> dict[str, bytes]:
    """The content of each file in `tables`."""
    code = {}
    for index, file in enumerate(config.tables):
        try:
            code[file] = Path(file).read_bytes()
        except OSError as error:
            message = f"{file}: {error.strerror}. Name a Python file, relative to the settings."
            raise config.error(("tables", index), message) from None
    return code


def load(config: Config, code: Mapping[str, bytes], built_in: Mapping[str, Table]) -> list[tuple[Table, str]]:
    """The user's tables, parents first, each with the fingerprint of its file and columns."""
    found: dict[str, tuple[Table, str]] = {}

    def refuse(file: str, message: str) -> UsageError:
        return config.error(("tables", config.tables.index(file)), f"{Path(file).name}: {message}")

    for file, content in code.items():
        try:
            for table in _declared_in(file, content, config):
                _check_declaration(table, table_names(config, [*built_in, *found]), config)
                found[table.name] = _completed(table, file), file
        except UsageError as error:
            raise refuse(file, str(error)) from None

    public = {name: table for name, table in built_in.items() if table.day_column and not table.is_internal}
    # A local store keeps no files of `raw_hits`.
    readable = [name for name in (*public, *found) if name != "raw_hits"]
    inputs = {name: {*map(str, t.reads), *t.looks_back.keys() - {name}} for name, (t, _) in found.items()}
    for name, parents in inputs.items():
        if unknown := parents - set(readable):
            raise refuse(
                found[name][1], f"`{name}` reads an {names.unknown('table', min(unknown), readable)}"
            )
    try:
        order = [name for name in TopologicalSorter(inputs).static_order() if name in found]
    except CycleError as error:
        circle = error.args[1]
        message = (
            f"the tables read in a circle: {' > '.join(circle)}. For its own past, a table has looks_back."
        )
        raise refuse(found[circle[0]][1], message) from None
    return [
        (table, fingerprint(hashlib.sha256(code[file]).hexdigest(), table.name, list(table.dtypes.items())))
        for table, file in map(found.__getitem__, order)
    ]


def _declared_in(file: str, content: bytes, config: Config) -> list[Table]:
    """Runs a file, and returns the tables among its variables and those of its function `tables`."""
    module = ModuleType(f"usage_platform_tables_{fingerprint(file)}")
    module.__file__ = file
    # Dataclasses look their module up by name.
    sys.modules[module.__name__] = module
    try:
        exec(compile(content, file, "exec", dont_inherit=True), vars(module))
        factory = vars(module).get("tables")
        values: Iterable[object] = [*vars(module).values(), *(factory(config) if callable(factory) else ())]
    except Exception as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error)
        raise UsageError(f"{type(error).__name__}{_line(error, file)}: {cause}") from None
    if tables := list(dict.fromkeys(value for value in values if isinstance(value, Table))):
        return tables
    raise UsageError("it declares no table. Assign a `Table(...)` to a variable.")


def _check_declaration(table: Table, taken: set[str], config: Config) -> None:
    if not re.fullmatch(_NAME, table.name):
        raise UsageError(f"`{table.name}` is no table name. Use letters from a to z, digits and `_`.")
    if table.name in taken:
        raise UsageError(f"the name `{table.name}` is taken. Choose another.")
    if fault := next(_faults(table), None):
        raise UsageError(f"`{table.name}` {fault}")
    # A misspelt key would leave the table as it is when the setting changes.
    keys = list(_setting_keys(config.model_dump(by_alias=True, exclude=set(SET_BY_LOADING))))
    if unknown := set(table.settings) - set(keys):
        raise UsageError(f"`{table.name}` lists in settings an {names.unknown('key', min(unknown), keys)}")


def _setting_keys(section: Mapping[str, object]) -> Iterator[str]:
    for key, value in section.items():
        yield key
        if isinstance(value, Mapping):
            yield from (f"{key}.{inner}" for inner in _setting_keys(value))


def _faults(table: Table) -> Iterator[str]:
    for option in ("reads", "key", "fields", "settings"):
        given = getattr(table, option)
        if isinstance(given, str) or not all(isinstance(each, str) for each in given):
            yield f'needs a list of names as {option}, such as ["a", "b"].'
    if not isinstance(table.looks_back, Mapping) or not all(
        isinstance(days, int) and days >= 1 for days in table.looks_back.values()
    ):
        yield 'needs tables and numbers of days as looks_back, such as {"clients_daily": 6}.'
    if not {*table.reads, *table.looks_back} - {table.name}:
        yield 'reads no other table. Name its parents, as in reads=["hits"].'
    for name, column in table.columns.items():
        if not re.fullmatch(_NAME, name):
            yield f"has a column `{name}`. Use letters from a to z, digits and `_`."
        if not isinstance(column, Column):
            yield f"needs required(type, description) or optional(type, description) for `{name}`."
        elif (column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype) not in _TYPES:
            yield f"has `{name}` as {column.dtype}. Use {', '.join(map(str, _TYPES))}, or a List of one."
    if not table.day_column or table.dtypes.get(table.day_column, pl.Date()) != pl.Date:
        yield "needs a Date column as its day_column."
    known = [*table.columns, str(table.day_column)]
    for name in (*table.key, *(name for rule in table.rules.values() for name in rule.meta.root_names())):
        if name not in known:
            yield f"has a key or rule with an {names.unknown('column', name, known)}"
    if table.per_client and table.dtypes.get("client_id") != pl.String:
        yield "is per_client, so it needs a String column `client_id`."
    if not re.fullmatch(_NAME, table.group):
        yield f"has the group `{table.group}`. Use letters from a to z, digits and `_`."
    for name in table.fields:
        if (stored := names.hit_field(name)) != name:
            yield f"names the field `{name}`, which is stored as `{stored}`. Write that."
    for option in (
        "revise",
        "per_group",
        "adjust",
        "condense",
        "carried",
        "is_open",
        "is_internal",
        "shown_as",
    ):
        if getattr(table, option):
            yield f"sets {option}, which only a built-in table can."


def _completed(table: Table, file: str) -> Table:
    """The table with its day's column, and with a function that explains its own failures."""
    declared = {name: replace(column, is_user_defined=True) for name, column in table.columns.items()}
    columns = {str(table.day_column): required(pl.Date, "The day.")} | declared
    table = replace(table, columns=columns, key=tuple(n for n in table.key if n != table.day_column))
    return replace(table, compute=partial(_compute, table, table.compute, file))


def _compute(
    table: Table, function: Callable[[Day], pl.DataFrame | pl.LazyFrame], file: str, day: Day
) -> pl.DataFrame:
    try:
        result = function(day)
        if not isinstance(result, pl.DataFrame | pl.LazyFrame):
            raise UsageError(f"its function returned {type(result).__name__}. Return a polars frame.")
        return _fitted(table, result.lazy().collect(), day)
    except UsageError as error:
        cause = str(error)
    except (UsagePlatformError, OSError):
        raise
    except Exception as error:
        text = f": {str(error).splitlines()[0]}" if isinstance(error, _QUOTABLE) and str(error) else ""
        cause = f"{type(error).__name__}{_line(error, file)}{text.rstrip('.')}."
        if re.search(r'find column "(ids|properties)\.', text):
            cause += " List the ids and properties that it takes in `fields`."
    raise UserTableError(
        f"{table.name} of {day.date} ({Path(file).name}): {cause} Nothing of this run was published."
    )


def _fitted(table: Table, rows: pl.DataFrame, day: Day) -> pl.DataFrame:
    """The rows with their day, and with whole numbers in their declared types: `pl.len()` is unsigned."""
    day_column = str(table.day_column)
    if day_column not in rows.columns:
        rows = rows.with_columns(pl.lit(day.date).alias(day_column))
    if missing := [name for name in table.columns if name not in rows.columns]:
        raise UsageError(f"its rows lack the column `{missing[0]}`. They have: {', '.join(rows.columns)}.")
    if extra := [name for name in rows.columns if name not in table.columns]:
        raise UsageError(f"its rows have a column `{extra[0]}`. Declare it in `columns`, or drop it.")
    for name, dtype in table.dtypes.items():
        given = rows.schema[name]
        if given not in (dtype, pl.Null) and not (given.is_integer() and dtype.is_numeric()):
            raise UsageError(f"`{name}` is {given}, and is declared as {dtype}. Cast it, or change that.")
    if rows[day_column].cast(pl.Date).ne_missing(day.date).any():
        raise UsageError(f"some rows have another `{day_column}`. Return only those of the day.")
    return rows.cast(pl.Schema(table.dtypes))


def _line(error: BaseException, file: str) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    lines += [error.lineno] if isinstance(error, SyntaxError) and error.filename == file else []
    return f" on line {lines[-1]}" if lines else ""

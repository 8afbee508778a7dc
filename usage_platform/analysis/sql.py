"""BigQuery SQL over the store's tables."""

import glob
import re
from tempfile import TemporaryDirectory

import duckdb
import polars as pl
from sqlglot import exp, parse_one

from usage_platform.analysis.statement import Statement, check_query
from usage_platform.config import Config, load_config
from usage_platform.core.errors import StoreError, UsageError
from usage_platform.core.hit import TIMESTAMP, flatten
from usage_platform.core.names import unknown
from usage_platform.sql.dialect import DEFINITIONS, to_duckdb
from usage_platform.store import Store, open_store
from usage_platform.tables.views import VIEWS

# The tables get a schema of their own, so that a WITH clause of the same name does not hide one.
_SCHEMA = "usage_platform"
_ANY_INTEGER = re.compile(r"\bU?(?:TINYINT|SMALLINT|INTEGER|HUGEINT)(?=[,)\[]|$)")
_UNKNOWN_NAME = re.compile(
    r"(?:Referenced (?:column|table)|column named|Could not find key|Column) "
    r'"?(.+?)"?(?: (?:not|was not|does not|in) |$)',
    re.MULTILINE,
)


def query(sql: str, config: Config | None = None) -> pl.DataFrame:
    """Runs one read-only query in BigQuery's SQL. `config` defaults to what `load_config()` finds."""
    store = open_store(config or load_config())
    statement = check_query(sql, store.catalog)
    if store.config.store.type == "bigquery":
        from usage_platform.analysis.bigquery_sql import run_query
        from usage_platform.store.bigquery.dataset import Dataset

        return run_query(statement, Dataset(store.catalog))
    return run_locally(statement, store)


def run_locally(statement: Statement, store: Store) -> pl.DataFrame:
    sql = to_duckdb(statement.placed(lambda name: exp.table_(name, _SCHEMA, quoted=True)))
    settings: dict[str, str | bool | int | float | list[str]] = {"autoinstall_known_extensions": False}
    with (
        TemporaryDirectory(prefix="usage-platform-") as spill,
        duckdb.connect(config=settings | {"temp_directory": spill}) as connection,
    ):
        tables = _Tables(connection, store)
        for name in statement.tables:
            tables.add(name)
        tables.seal(statement.timezone)
        try:
            return _fetch(connection.sql(sql))
        except duckdb.IOException as error:
            raise _unreadable(error) from None
        except duckdb.Error as error:
            raise UsageError(_explain(error, statement, connection)) from None


class _Tables:
    """Shows DuckDB the tables that a query names, and nothing else on the machine."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, store: Store) -> None:
        self._connection, self._store = connection, store
        self._added: set[str] = set()
        self._files: list[str] = []
        connection.execute(f"CREATE SCHEMA {_SCHEMA}; {DEFINITIONS}")

    def add(self, name: str) -> None:
        if name in self._added:
            return
        self._added.add(name)
        # The store itself knows the files of `hits_all`, whose two halves may differ in their columns.
        sql = self._view(name) if name in VIEWS and name != "hits_all" else self._table(name)
        self._connection.execute(f'CREATE VIEW {_SCHEMA}."{name}" AS {sql}')

    def seal(self, timezone: str) -> None:
        self._connection.execute("SET TimeZone = ?", [timezone])
        self._connection.execute("SET allowed_paths = ?", [self._files])
        self._connection.execute("SET ieee_floating_point_ops = false; SET enable_progress_bar = false")
        self._connection.execute("SET enable_external_access = false; SET lock_configuration = true")

    def _view(self, name: str) -> str:
        view = VIEWS[name]
        for source in view.reads:
            self.add(source)
        columns = {source: _columns(self._connection, source) for source in view.reads}
        sql = view.render(self._store.config, columns, lambda source: f"{_SCHEMA}.{source}")
        return to_duckdb(parse_one(sql, read="bigquery"))

    def _table(self, name: str) -> str:
        if name in self._store.config.lookups:
            files = []
        elif name == "rejected":
            files = self._store.tables.rejected_files()
        else:
            files = [file for day in self._store.tables.files(name).values() for file in day]
        patterns = [glob.escape(file) for file in files]
        self._files += {*files, *patterns}
        try:
            if patterns:
                rows = self._connection.read_parquet(patterns, union_by_name=True, hive_partitioning=False)
                rows.create_view(f"stored_{name}")
            else:
                self._connection.register(f"stored_{name}", self._scan(name))
        except duckdb.Error as error:
            raise _unreadable(error) from None
        return f"SELECT * FROM stored_{name}"

    def _scan(self, name: str) -> pl.LazyFrame:
        if name in self._store.config.lookups:
            from usage_platform.analysis.side_files import read_lookup

            return read_lookup(name, self._store.config).lazy()
        if name != "raw_hits":
            return self._store.tables.scan(name)
        from usage_platform.pipeline.raw import scan_raw_hits

        return scan_raw_hits(self._store)


def _widened(rows: duckdb.DuckDBPyRelation) -> str:
    """The columns, in the types that BigQuery has and polars takes."""
    columns = []
    for number, (name, kind) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        wanted = "VARCHAR" if str(kind) in ("INTERVAL", "UUID") else _ANY_INTEGER.sub("BIGINT", str(kind))
        value = f"#{number}" if wanted == str(kind) else f"CAST(#{number} AS {wanted})"
        columns.append(f"{value} AS {exp.to_identifier(name, quoted=True).sql('duckdb')}")
    return ", ".join(columns)


def _fetch(rows: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    frame: pl.DataFrame = rows.project(_widened(rows)).pl()
    for column in frame.select(pl.selectors.date() | pl.selectors.datetime()):
        # DuckDB's calendar is longer than BigQuery's and Python's.
        if not column.dt.year().is_between(1, 9999).fill_null(column.is_null()).all():
            raise UsageError(f"the query failed: `{column.name}` holds a date outside the years 1 to 9999.")
    return frame.with_columns(pl.selectors.datetime(time_zone="*").cast(TIMESTAMP))


def _columns(connection: duckdb.DuckDBPyConnection, table: str) -> list[str]:
    return flatten(_fetch(connection.sql(f'FROM {_SCHEMA}."{table}" LIMIT 0'))).columns


def _explain(error: duckdb.Error, statement: Statement, connection: duckdb.DuckDBPyConnection) -> str:
    # What follows the first paragraph quotes the translated SQL, which the user never saw.
    cause = re.sub(r"^[\w ]+ Error: ", "", str(error).split("\n\n")[0])
    if isinstance(error, duckdb.BinderException) and (found := _UNKNOWN_NAME.search(cause)):
        choices = [column for table in statement.tables for column in _columns(connection, table)]
        choices += [
            alias.alias for alias in statement.tree.find_all(exp.Alias) if not alias.alias.endswith("_")
        ]
        if choices and found[1] not in choices:
            return unknown("column", found[1], dict.fromkeys(choices))
    if "(DATE, BIGINT)" in cause:
        return "on local tables, write this sum of a date and a number as DATE_ADD(date, INTERVAL n DAY)."
    if function := re.search(r"Function with name (\S+) does not exist", cause):
        return f"the function `{function[1].upper()}` is unknown, or does not work on local tables."
    return f"the query failed: {cause.split('Candidate functions')[0].strip()}"


def _unreadable(error: duckdb.Error) -> StoreError:
    return StoreError(
        f"cannot read a table: {str(error).splitlines()[0]}. If a run was writing to it, try again. "
        "If a file is damaged, `usage-platform redo` rebuilds its day."
    )

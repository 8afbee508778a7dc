"""The statements that define the tables, views and `bits28` in a DuckDB file.

They follow from the settings alone. The views list the store's folders at each query and store no names of
columns, so they show every change to the days, and hold nothing that `forget` would have to erase.
"""

import glob
from pathlib import Path

import polars as pl
from sqlglot import exp, parse_one

from usage_platform.analysis.statement import table_names
from usage_platform.config.models import TABLE_ID_KEYS
from usage_platform.core.hit import with_fields
from usage_platform.sql.dialect import DEFINITIONS, to_duckdb
from usage_platform.sql.macros import MACROS, macro_body
from usage_platform.tables.catalog import ALIASES, Catalog
from usage_platform.tables.views import VIEWS


class Script:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._config = catalog, catalog.config
        self._store = Path(self._config.store.path)
        # Locally `raw_hits` has no files: only the product's readers make it from the archive.
        shown = [name for name in table_names(catalog) if name not in (*VIEWS, "raw_hits")]
        # The tables that only views read get a schema of their own, out of a BI tool's main list.
        self._internal = {name for view in VIEWS.values() for name in view.reads} - {*shown, *VIEWS}
        self._tables = [*shown, *sorted(self._internal)]

    def placeholders(self) -> dict[Path, pl.DataFrame]:
        """For each table a file without rows, which gives its declared columns while it has no days."""
        return {self._placeholder(name): self._declared(name) for name in self._tables}

    def statements(self) -> list[str]:
        config = self._config
        statements = [DEFINITIONS, "CREATE SCHEMA internal; CREATE SCHEMA bits28", *map(_macro, MACROS)]
        for name in self._tables:
            statements += self._view(name, self._read(name), self._catalog[name].description)
        for view in VIEWS.values():
            statements += self._view(view.name, self._view_sql(view.name), view.description)
        for key, name in TABLE_ID_KEYS.items():
            if (own := getattr(config.load, key)) and own.lower() != name:
                statements += self._view(own, f"FROM {name}", f"Another name of `{name}`.")
        return statements

    def _schema(self, name: str) -> str:
        return "internal" if name in self._internal else "main"

    def _view(self, name: str, sql: str, description: str) -> list[str]:
        place = exp.table_(name, self._schema(name), quoted=True).sql("duckdb")
        return [
            f"CREATE VIEW {place} WITH (defer_binding) AS {sql}",
            f"COMMENT ON VIEW {place} IS {_text(description)}",
        ]

    def _view_sql(self, name: str) -> str:
        view = VIEWS[name]
        if name in ALIASES:
            # Its halves may differ in their columns.
            return self._read(*view.reads)
        columns = {
            table: self._declared(table).columns for table in view.reads if table in (*self._tables, *ALIASES)
        }
        sql = view.render(self._config, columns, lambda table: f"{self._schema(table)}.{table}")
        return to_duckdb(parse_one(sql, read="bigquery"))

    def _declared(self, table: str) -> pl.DataFrame:
        rows = pl.DataFrame(schema=self._catalog[table].dtypes)
        if ALIASES.get(table, table) != "hits":
            return rows
        return with_fields(rows, [field for view in VIEWS.values() for field in view.fields(self._config)])

    def _placeholder(self, table: str) -> Path:
        # The folder of `rejected` is replaced whole. Other readers of the days skip a hidden folder.
        folder = "rejected.columns" if table == "rejected" else f"{table}/.columns"
        return self._store / folder / "empty.parquet"

    def _read(self, *tables: str) -> str:
        """DuckDB refuses a pattern that matches no file, so each also matches its table's placeholder."""
        store = glob.escape(str(self._store))
        folders = ("rejected*" if table == "rejected" else f"{table}/*" for table in tables)
        patterns = ", ".join(_text(f"{store}/{folder}/*.parquet") for folder in folders)
        return f"FROM read_parquet([{patterns}], union_by_name = true, hive_partitioning = false)"


def _macro(name: str) -> str:
    parameters = [exp.column(parameter, quoted=True) for parameter in MACROS[name][0]]
    body = to_duckdb(exp.paren(macro_body(name, list(parameters))))
    return f'CREATE MACRO bits28."{name}"({", ".join(each.sql("duckdb") for each in parameters)}) AS {body}'


def _text(value: str) -> str:
    return exp.Literal.string(value).sql("duckdb")

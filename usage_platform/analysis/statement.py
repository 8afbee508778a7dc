"""Reads and checks a user's query. Nothing here depends on where it will run."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from usage_platform.config.models import TABLE_ID_KEYS
from usage_platform.core.errors import UsageError
from usage_platform.core.names import unknown
from usage_platform.sql.macros import expand_macros
from usage_platform.sql.parsing import parse
from usage_platform.tables.catalog import Catalog
from usage_platform.tables.views import VIEWS

_OURS = "usage_platform_table"


@dataclass(frozen=True)
class Statement:
    """One SELECT in plain GoogleSQL that reads our tables and nothing else."""

    tree: exp.Query
    # Where a time without an offset lies. On BigQuery this is the job's `time_zone`.
    timezone: str

    @property
    def tables(self) -> list[str]:
        """The tables, views and lookups that it names, by their default names."""
        return sorted({node.meta[_OURS] for node in self.tree.find_all(exp.Table) if _OURS in node.meta})

    def placed(self, place: Callable[[str], exp.Table]) -> exp.Query:
        """The query, with each table's default name replaced by where `place` says that it is."""
        tree = self.tree.copy()
        for node in list(tree.find_all(exp.Table)):
            if _OURS in node.meta:
                table = place(node.meta.pop(_OURS))
                node.meta.pop("quoted_table", None)
                for part in ("this", "db", "catalog"):
                    node.set(part, table.args.get(part))
        return tree


def table_names(catalog: Catalog) -> list[str]:
    """The tables and views that a query can name."""
    return [
        *(name for name, table in catalog.tables.items() if not table.is_internal),
        "hits_longterm",
        *VIEWS,
    ]


def check_query(sql: str, catalog: Catalog) -> Statement:
    config = catalog.config
    try:
        tree = _only_select(sql)
        _mark_tables(tree, catalog)
        _name_results(tree)
        expand_macros(tree)
    except RecursionError:
        raise UsageError("the query is nested too deeply. Split it up with WITH.") from None
    except SqlglotError as error:
        raise UsageError(f"cannot read the SQL. {error}") from None
    for today in tree.find_all(exp.CurrentDate):
        today.set("this", today.this or exp.Literal.string(config.timezone))
    return Statement(tree, config.timezone)


def _only_select(sql: str) -> exp.Query:
    statements = parse(sql)
    if len(statements) != 1:
        raise UsageError(f"give one SELECT, not {len(statements)} statements.")
    (tree,) = statements
    if not isinstance(tree, exp.Query) or tree.find(exp.DML, exp.DDL, exp.Into, exp.Command):
        raise UsageError(
            "a query only reads. Give a SELECT, with or without WITH, and save it with --output."
        )
    return tree


def _mark_tables(tree: exp.Query, catalog: Catalog) -> None:
    config = catalog.config
    known = {name: name for name in (*table_names(catalog), *config.lookups)}
    known |= {own.lower(): name for key, name in TABLE_ID_KEYS.items() if (own := getattr(config.load, key))}
    of_with = {id(table) for scope in traverse_scope(tree) for table in scope.tables if _is_cte(table, scope)}
    rows = {table.alias_or_name.lower() for table in tree.find_all(exp.Table)}
    for table in list(tree.find_all(exp.Table)):
        if id(table) in of_with:
            continue
        if table.db and table.parts[0].name.lower() in rows and table.name.lower() not in known:
            # As in `SELECT (SELECT COUNT(*) FROM p.client_ids) FROM profiles_current AS p`.
            alias = exp.TableAlias(columns=[exp.to_identifier(table.alias_or_name)])
            table.replace(exp.Unnest(expressions=[exp.Dot.build(table.parts)], alias=alias))
            continue
        if not isinstance(table.this, exp.Identifier) or table.name.lower() not in known:
            raise UsageError(unknown("table", table.name or table.this.sql("bigquery"), known))
        table.meta[_OURS] = known[table.name.lower()]
        if not table.alias and not table.args.get("pivots"):
            table.set(
                "alias", exp.TableAlias(this=exp.to_identifier(_alias(table, tree, catalog), quoted=True))
            )


def _alias(table: exp.Table, tree: exp.Query, catalog: Catalog) -> str:
    """On BigQuery a table's alias hides a column of the same name, such as `retention` has."""
    name = table.name.lower()
    is_qualifier = any(column.table.lower() == name for column in tree.find_all(exp.Column))
    return (
        f"{name}_rows"
        if name in catalog.tables and name in catalog[name].columns and not is_qualifier
        else table.name
    )


def _is_cte(table: exp.Table, scope: Scope) -> bool:
    return not table.db and table.name.lower() in {name.lower() for name in scope.cte_sources}


def _name_results(tree: exp.Query) -> None:
    """Names the result's columns as BigQuery does: after their field, else f0_, f1_ and so on."""
    unnamed = 0
    for column in list(tree.selects):
        if isinstance(column, exp.Alias | exp.Column | exp.Star) or column.is_star:
            continue
        name = (
            column.name
            if isinstance(column, exp.Dot) and isinstance(column.expression, exp.Identifier)
            else ""
        )
        column.replace(exp.alias_(column.copy(), name or f"f{unnamed}_", quoted=True, copy=False))
        unnamed += not name

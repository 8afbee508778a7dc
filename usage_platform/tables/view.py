"""How a view is declared: one query, which `query`, BigQuery and `connect` all use."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass

from usage_platform.config import Config

# The flat, dotted columns that each table has now.
StoredColumns = Mapping[str, Collection[str]]


@dataclass(frozen=True)
class View:
    name: str
    description: str
    _: KW_ONLY
    # The tables and earlier views that it selects from.
    reads: tuple[str, ...]
    # Gives its GoogleSQL, in which `{name}` stands for each of `reads`. BI tools set their own time zone, so
    # the result must not depend on the session's.
    sql: Callable[[Config, StoredColumns], str]
    # Gives the `ids.*` and `properties.*` that it takes from hits once some hit has them.
    fields: Callable[[Config], Collection[str]] = lambda config: ()

    def render(self, config: Config, columns: StoredColumns, place: Callable[[str], str]) -> str:
        """Its GoogleSQL, with each of `reads` written as `place` gives it."""
        sql = self.sql(config, columns)
        for name in self.reads:
            sql = sql.replace(f"{{{name}}}", place(name))
        return sql

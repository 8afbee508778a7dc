"""The user's `sessions.metrics` and `clients.metrics`: lists of the hits' values, and what they reduce to."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from usage_platform.config import rules
from usage_platform.sql.terms import TYPES
from usage_platform.tables.table import Columns, optional


class Metrics:
    def __init__(self, given: Mapping[str, str], timezone: str) -> None:
        self._given = given
        self._compiled = {name: rules.metric(sql, timezone) for name, sql in given.items()}
        self._arguments = {
            name: term for metric in self._compiled.values() for name, term in metric.arguments.items()
        }
        # The hit fields that they take.
        self.fields = {name for term in self._arguments.values() for name in term.expr.meta.root_names()}

    def columns(self, over: str) -> Columns:
        return {
            name: replace(
                optional(TYPES[metric.result.kind], f"`{self._given[name]}` over {over}."),
                is_user_defined=True,
            )
            for name, metric in self._compiled.items()
        }

    @property
    def list_columns(self) -> Columns:
        return {
            name: optional(pl.List(TYPES[term.kind]), f"The hits' values of `{term.label}` so far.")
            for name, term in self._arguments.items()
        }

    def collect(self, raw: pl.DataFrame, rows: pl.Series, groups: pl.Series) -> list[pl.Series]:
        """The lists of each group. `groups` ascends, and says to which each of the `rows` belongs."""
        if not self._arguments:
            return []
        values = raw.with_columns(**{name: term.expr for name, term in self._arguments.items()})
        in_order = values.select(self._arguments.keys())[rows].with_columns(_group=groups.set_sorted())
        lists = in_order.group_by("_group", maintain_order=True).agg(pl.all().drop_nulls())
        return lists.drop("_group").get_columns()

    def reduce(self) -> list[pl.Expr]:
        """Each metric, from a frame with the lists."""
        return [metric.result.expr.alias(name) for name, metric in self._compiled.items()]

"""Every table of a project, and all that follows from their declarations. Loads no pandera."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, reduce
from typing import Any

from usage_platform.config import Config
from usage_platform.core.fingerprints import fingerprint
from usage_platform.tables import (
    clients_daily,
    clients_last_seen,
    dimension_reports,
    event_times,
    hits,
    id_links,
    order_reports,
    passive_daily,
    profile_moves,
    profiles,
    rejected,
    retention,
    sessions,
    user_history,
    user_tables,
)
from usage_platform.tables.hit_filter import HitFilter
from usage_platform.tables.reserved import check_names
from usage_platform.tables.table import Step, Table

BUILT_IN: tuple[Callable[[Config], Table], ...] = (
    rejected.table,
    hits.raw_hits,
    hits.hits,
    hits.trash,
    user_history.table,
    sessions.open_sessions,
    sessions.table,
    order_reports.table,
    dimension_reports.table,
    passive_daily.table,
    event_times.table,
    id_links.table,
    profiles.table,
    profile_moves.table,
    clients_daily.table,
    clients_last_seen.table,
    retention.table,
)
# Names under which the stores also keep or show a table's rows.
ALIASES = {"hits_longterm": "hits", "hits_all": "hits"}


class Catalog:
    """A project's tables. Making it checks the names that settings add, and runs the files in `tables`."""

    def __init__(self, config: Config, code: Mapping[str, bytes] | None = None) -> None:
        """`code` holds the files in `tables`, for a machine that does not have them."""
        self.config = config
        self._code = user_tables.read_files(config) if code is None else code
        built_in = {table.name: table for table in (declare(config) for declare in BUILT_IN)}
        check_names(config, built_in, BUILT_IN)
        # The fingerprint of each of the user's tables' own code, parents first.
        self.user_tables: dict[str, str] = {}
        self.tables = dict(built_in)
        for table, digest in user_tables.load(config, self._code, built_in):
            self.tables[table.name], self.user_tables[table.name] = table, digest
        self._fingerprints: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.config, self._code)

    def __getitem__(self, name: str) -> Table:
        return self.tables[ALIASES.get(name, name)]

    @cached_property
    def daily(self) -> list[Table]:
        """The tables that have days, each after those that it reads."""
        return [step for step in self._steps if isinstance(step, Table)]

    @cached_property
    def assets(self) -> list[Table]:
        return [table for table in self.daily if not table.is_internal]

    @cached_property
    def expiring(self) -> list[str]:
        """The tables that lose their old days to `store.keep_raw`."""
        return [table.name for table in self.daily if table.expires]

    @cached_property
    def day_pass(self) -> list[Step[Any]]:
        """The steps that share one pass over a day's hits, each after those that it reads."""
        return [step for step in self._steps if step not in self.followers]

    @cached_property
    def followers(self) -> list[Table]:
        """The tables that are computed after the pass, from the files of their parents.

        Those are the user's, and any that needs a table which the next day revises.
        """
        found: list[Table] = []
        for table in self.daily:
            parents = [step for step in self.reads(table) if isinstance(step, Table)]
            if table.name in self.user_tables or any(each.revise or each in found for each in parents):
                found.append(table)
        return found

    @cached_property
    def hit_fields(self) -> set[str]:
        """The fields that the pass needs on every day, whether or not a hit has them."""
        declared = {name for table in self.daily if table not in self.followers for name in table.fields}
        # Not declared with `hits`, so that only a build has to parse the filter's SQL.
        return declared | HitFilter(self.config).fields

    @cached_property
    def carried_over(self) -> list[str]:
        """The tables of which the pass takes the whole day before."""
        return [table.name for table in self.daily if self.look_back(table.name, self.day_pass) == 1]

    @cached_property
    def is_correctable(self) -> bool:
        """Whether each table of the pass can follow a change to some clients without the others."""
        tables = (table for table in self.daily if table not in self.followers)
        return all(table.per_client or table.per_group or table.adjust for table in tables)

    def is_read_often(self, name: str) -> bool:
        """Whether a table says so, or the pass takes its day on several later days."""
        return self[name].is_read_often or self.look_back(name, self.day_pass) > 1

    def reads(self, step: Step[Any]) -> list[Step[Any]]:
        """What a step takes from the same day."""
        return [self[each] if isinstance(each, str) else each for each in step.reads]

    def inputs(self, step: Step[Any]) -> list[Step[Any]]:
        """What a step takes from any day."""
        return list(dict.fromkeys([*self.reads(step), *(self[name] for name in step.looks_back)]))

    def look_back(self, name: str, readers: Iterable[Step[Any]] | None = None) -> int:
        """How many earlier days of a table it takes to compute a day of `readers`, or of everything."""
        return max(
            (
                max(step.looks_back.get(name, 0), step is self[name] and bool(self[name].revise))
                for step in (self._steps if readers is None else readers)
            ),
            default=0,
        )

    def asset_of(self, name: str) -> str:
        """The asset that stands for a table, which for an internal one is the one that it serves."""
        return self[name].shown_as or name

    def parents(self, name: str) -> list[str]:
        """An asset's parents: the nearest assets that it takes from, and that come before it."""

        def shown(step: Step[Any]) -> str | None:
            asset = step.shown_as or (step.name if isinstance(step, Table) else None)
            return None if asset == name else asset

        def above(step: Step[Any]) -> list[Step[Any]]:
            earlier = [self[table] for table in step.looks_back if not self[table].is_internal]
            return [] if shown(step) else [*self.reads(step), *earlier]

        nearest = set(map(shown, _lineage(self[name], above)))
        return [table.name for table in self.assets[: self.assets.index(self[name])] if table.name in nearest]

    def fingerprint(self, name: str, built: Mapping[str, str] | None = None) -> str:
        """`<rules>-<settings>`, of the table and all that it comes from.

        `built` holds a day's recorded fingerprints: a user's table comes from its parents as they are stored.
        """
        if name in self.user_tables:
            table = self[name]
            parents = [self.fingerprint(each.name, built) for each in self.inputs(table) if each is not table]
            return f"{table.version}-{fingerprint(self.user_tables[name], self._settings([table]), parents)}"
        if built is not None:
            return built.get(name, "")
        if name not in self._fingerprints:
            lineage = _lineage(self[name], self.inputs)
            rules = 1 + sum(step.version - 1 for step in lineage)
            self._fingerprints[name] = f"{rules}-{fingerprint(self._settings(lineage))}"
        return self._fingerprints[name]

    @cached_property
    def _steps(self) -> list[Step[Any]]:
        ordered: dict[Step[Any], None] = {}

        def add(step: Step[Any]) -> None:
            if step not in ordered:
                for parent in self.reads(step):
                    add(parent)
                ordered[step] = None

        for table in self.tables.values():
            if table.day_column:
                add(table)
        return list(ordered)

    @cached_property
    def _given_settings(self) -> dict[str, Any]:
        # Without defaults, so that a release that adds a key leaves the fingerprints as they are.
        return self.config.model_dump(by_alias=True, exclude_defaults=True)

    def _settings(self, steps: Iterable[Step[Any]]) -> dict[str, Any]:
        values = {
            key: reduce(lambda section, part: section.get(part, {}), key.split("."), self._given_settings)
            for step in steps
            for key in step.settings
        }
        return {key: value for key, value in values.items() if value != {}}


def _lineage(step: Step[Any], inputs: Callable[[Step[Any]], list[Step[Any]]]) -> list[Step[Any]]:
    """A step and all above it."""
    found = [step]
    for each in found:
        found += [parent for parent in inputs(each) if parent not in found]
    return found

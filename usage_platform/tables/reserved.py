"""Refuses names in the settings that the tables already use."""

import keyword
from collections.abc import Callable, Collection, Iterable, Iterator

from usage_platform.config import Config
from usage_platform.config.document import Place
from usage_platform.config.models import TABLE_ID_KEYS, ComputedDimension
from usage_platform.core import names
from usage_platform.tables.table import Table
from usage_platform.tables.views import VIEWS

# What the stores keep beside the tables.
_STORE_NAMES = ("hits_longterm", "usage_platform_state", "archive", "staging", "replaced", "mirror", "lock")
# The assets that are no tables, and the names that Dagster allows no asset.
_DAGSTER_NAMES = (
    "intake",
    "report",
    *keyword.kwlist,
    *(
        "context",
        "conf",
        "config",
        "meta",
        "input",
        "output",
        "arg_dict",
        "input_arg_dict",
        "output_arg_dict",
    ),
    *("dict", "int", "str", "float", "bool", "type"),
)
# `retention` calls its total `all`, and the analyses join `profile_id` to the clients' columns.
_OTHER_COLUMNS = ("all", "profile_id")


def table_names(config: Config, tables: Collection[str]) -> set[str]:
    """Every name, in lower case, that a further table cannot have."""
    renamed = filter(None, (getattr(config.load, key) for key in TABLE_ID_KEYS))
    # To Dagster, a table's schema check and a table called `<table>_schema` are one output.
    checks = [*(f"{name}_schema" for name in tables), *(name.removesuffix("_schema") for name in tables)]
    return {
        name.lower()
        for name in (*tables, *renamed, *VIEWS, *config.lookups, *_STORE_NAMES, *_DAGSTER_NAMES, *checks)
    }


def check_names(
    config: Config, tables: Collection[str], declarations: Iterable[Callable[[Config], Table]]
) -> None:
    """Raises a ConfigError that points at the setting whose table or column would stand twice."""
    _check_table_ids(config, tables)
    others = table_names(config.model_copy(update={"lookups": {}}), tables)
    for name in sorted(others & config.lookups.keys()):
        raise config.error(("lookups", name), f"the name `{name}` is taken. Give this lookup another.")
    if any(_added_columns(config)):
        _check_columns(config, declarations)


def _check_columns(config: Config, declarations: Iterable[Callable[[Config], Table]]) -> None:
    defaults = Config()
    bare = [declare(defaults) for declare in declarations]
    # The tables that have dimensions share one set of names.
    shared = [table for table in bare if defaults.dimensions.keys() <= table.columns.keys()]
    taken = {*_OTHER_COLUMNS, *(name for table in shared for name in table.columns)}
    added: set[str] = set()
    for place, columns, mend in _added_columns(config):
        if clash := columns & (taken | added):
            raise config.error(place, f"the tables already have a column `{min(clash)}`. {mend}")
        # `sessions` and `clients_daily` may each have a metric of one name.
        if place[1] != "metrics":
            added |= columns


def _added_columns(config: Config) -> Iterator[tuple[Place, set[str], str]]:
    for name in config.clients.usage:
        columns = {f"used_{name}", f"days_{name}_bits", f"days_since_{name}"}
        yield ("clients", "usage", name), columns, "Give this usage another name."
    for index, entry in enumerate(config.clients.dimensions):
        if isinstance(entry, ComputedDimension):
            column, mend = entry.name, "Give this dimension another name."
        else:
            column = names.dimension_column(entry)
            mend = f"Give it another name, as in {{name: my_{column}, sql: {entry}}}."
        yield ("clients", "dimensions", index), {column}, mend
    for section, metrics in (("sessions", config.sessions.metrics), ("clients", config.clients.metrics)):
        for name in metrics:
            yield (section, "metrics", name), {name}, "Give this metric another name."


def _check_table_ids(config: Config, tables: Iterable[str]) -> None:
    given = {key: name for key in TABLE_ID_KEYS if (name := getattr(config.load, key))}
    fixed = {*tables, "hits_all", "usage_platform_state"} - set(TABLE_ID_KEYS.values())
    for key, name in given.items():
        others = [given.get(other, table) for other, table in TABLE_ID_KEYS.items() if other != key]
        if name.lower() in (other.lower() for other in (*others, *fixed)):
            raise config.error(("load", key), f"another table is called `{name}`. Choose another name.")

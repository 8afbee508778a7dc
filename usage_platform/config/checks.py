"""The checks that need more than one value of the settings."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from usage_platform.config import rules
from usage_platform.config.document import Document, Place
from usage_platform.config.models import Config
from usage_platform.core import hit, names
from usage_platform.core.errors import UsageError
from usage_platform.sql.conditions import compile_condition

_BITS = ("seen", "visited_1_uri", "visited_5_uri", "visited_10_uri", "interacted", "had_8_active_ticks")

# The columns of `sessions`, `clients_daily` and `clients_last_seen`. They are repeated here because their
# schemas load pandera, which `status` has no time for. A test keeps the two in step.
BUILT_IN_COLUMNS = frozenset(
    (
        *hit.DIMENSIONS,
        *("submission_date", "client_id", "sample_id", "hits", "revenue", "profile_id"),
        *("session_id", "session_number", "session_date", "start_tstamp", "end_tstamp", "duration_seconds"),
        *("pageviews", "active_seconds", "is_engaged", "entry_url", "exit_url", "referrer"),
        *("source", "medium", "campaign", "channel_group"),
        *("sessions_started", "total_uri_count", "active_ticks", "active_hours_sum"),
        *("first_seen_date", "second_seen_date", "profile_creation_date", "profile_age_in_days"),
        *(f"days_{name}_bits" for name in _BITS),
        *(f"days_since_{name}" for name in _BITS),
        *("days_since_visited_8_active_ticks", "days_since_first_seen", "days_since_second_seen"),
        *("days_since_created_profile", "is_core_active_v1", "activity_segments_v1", "is_regular_user_v3"),
        *("is_new_or_resurrected_v3", "is_weekday_regular_v1", "is_allweek_regular_v1"),
        *(f"new_profile_{days}_day_activated_v1" for days in (5, 14, 21)),
    )
)
TABLE_ID_KEYS = {
    "table_id": "hits",
    "table_id_longterm": "hits_longterm",
    "table_id_trash": "trash",
    "table_id_user_history": "user_history",
    "table_id_profiles": "profiles",
}
_OTHER_TABLES = (
    *("raw_hits", "rejected", "sessions", "id_links", "clients_daily", "clients_last_seen", "retention"),
    *("client_profiles", "profiles_current", "active_users", "hits_all", "open_sessions"),
    "usage_platform_state",
)


def check(config: Config, document: Document) -> None:
    _check_rules(config, document)
    _check_columns(config, document)
    _check_sources(config, document)
    _check_tables(config, document)
    _check_revenue(config, document)
    for index, key in _repeated(key.key for key in config.load.stitching):
        raise document.error(("load", "stitching", index), f"`{key}` is listed twice. Keep one entry.")
    if config.accounts.key in ("user_id", "previous_id", *(key.key for key in config.stitching_keys)):
        message = "this is a stitching key or a login, which names a person. Name a company's id."
        raise document.error(("accounts", "key"), message)
    redo = config.deduplicate
    if redo and redo.type == "redo" and not (redo.start_date or config.task.start_date):
        raise document.error(("deduplicate",), "`redo` needs a `start_date`, here or under `task`.")
    if config.engine.address and config.engine.type != "dask":
        raise document.error(("engine", "address"), "only Dask has an address. Add `type: dask`.")


@contextmanager
def _at(place: Place, document: Document) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise document.error(place, str(error)) from None


def _repeated(values: Iterable[str]) -> Iterator[tuple[int, str]]:
    values = list(values)
    return ((index, value) for index, value in enumerate(values) if value in values[:index])


def _check_rules(config: Config, document: Document) -> None:
    with _at(("extract", "custom_where"), document):
        rules.custom_where(config)
    for index, rule in enumerate(config.load.where):
        with _at(("load", "where", index), document):
            rules.where(rule, config.timezone)
    for index, transform in enumerate(config.transforms):
        with _at(("transforms", index, "values"), document):
            if not transform.values and not transform.exclude:
                raise UsageError("with `exclude: no` and no values, every hit would be trashed. Add a value.")
            rules.trashes(transform, config.timezone)
    for name, sql in config.clients.usage.items():
        with _at(("clients", "usage", name), document):
            rules.hit_condition(sql, config.timezone)


def _check_columns(config: Config, document: Document) -> None:
    taken = set(BUILT_IN_COLUMNS)
    for name in config.clients.usage:
        added = {f"used_{name}", f"days_{name}_bits", f"days_since_{name}"}
        if clash := added & taken:
            message = f"the tables already have a column `{min(clash)}`. Give this usage another name."
            raise document.error(("clients", "usage", name), message)
        taken |= added
    for index, field in enumerate(config.clients.dimensions):
        column = names.dimension_column(field)
        with _at(("clients", "dimensions", index), document):
            if field in hit.FIELDS and hit.FIELDS[field] != hit.FIELDS["event"]:
                raise UsageError(f"`{field}` is not text, so it cannot be a dimension. Remove it.")
            if column in taken or column == "all":
                raise UsageError(
                    f"the tables already use the name `{column}`. Give the field another name in "
                    f"source.columns, such as `properties.my_{column}: {column}`, and list that."
                )
        taken.add(column)
    for index, name in enumerate(config.retention.by):
        if name not in config.dimensions:
            message = names.unknown("dimension", name, config.dimensions)
            raise document.error(("retention", "by", index), f"{message} Add others in clients.dimensions.")


def _check_sources(config: Config, document: Document) -> None:
    if not config.sources:
        raise document.error(("source",), "the list is empty. Add a source, or remove the key.")
    for index, _ in _repeated(source.name for source in config.sources):
        message = "an earlier source has the same `site_id` and `format`. Give each its own `site_id`."
        raise document.error(("source", index), message)
    for index, source in enumerate(config.sources):
        if source.passive:
            with _at(("source", index, "passive"), document):
                compile_condition(source.passive, hit.FIELDS, open_fields=True, timezone=config.timezone)
        if source.path and source.table:
            raise document.error(("source", index), "it has both `path` and `table`. Keep one of the two.")
        if source.path and Path(source.path).is_relative_to(config.store.path):
            message = "it lies in the store, whose tables would be read as hits. Use another folder."
            raise document.error(("source", index, "path"), message)


def _check_revenue(config: Config, document: Document) -> None:
    currency, rates = config.revenue.currency, config.revenue.rates
    if rates and not currency:
        message = "rates convert into one currency. Name it beside them, such as `currency: USD`."
        raise document.error(("revenue", "rates"), message)
    if isinstance(rates, str):
        if not Path(rates).is_file():
            message = f"there is no file {rates}. Name one, or write the rates here: {{EUR: 1.08}}."
            raise document.error(("revenue", "rates"), message)
    elif currency and rates.get(currency, 1) != 1:
        message = f"a rate is what one unit of another currency is worth in {currency}. Remove this one."
        raise document.error(("revenue", "rates", currency), message)


def _check_tables(config: Config, document: Document) -> None:
    given = {key: name for key in TABLE_ID_KEYS if (name := getattr(config.load, key))}
    for key, name in given.items():
        others = [given.get(other, table) for other, table in TABLE_ID_KEYS.items() if other != key]
        if name.lower() in (other.lower() for other in (*others, *_OTHER_TABLES)):
            raise document.error(("load", key), f"another table is called `{name}`. Choose another name.")
    if config.store.type == "parquet" and "://" in config.store.path:
        raise document.error(("store", "path"), "a Parquet store is a local folder. Name one.")
    if config.store.type == "bigquery" and not config.load.dataset_id:
        raise document.error(("store", "type"), "BigQuery needs a dataset. Set `load.dataset_id`.")

"""The checks that need more than one value of the settings. The catalog checks the names that they add."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from usage_platform.config import rules
from usage_platform.config.document import Document, Place
from usage_platform.config.models import Config
from usage_platform.core import hit, names
from usage_platform.core.errors import UsageError
from usage_platform.sql.conditions import compile_condition


def check(config: Config, document: Document) -> None:
    _check_rules(config, document)
    _check_columns(config, document)
    _check_sources(config, document)
    _check_store(config, document)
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


def check_custom_where(config: Config) -> None:
    """Apart from `check`, since it loads the SQL parser, and only a build evaluates the condition."""
    try:
        rules.custom_where(config)
    except UsageError as error:
        raise config.error(("extract", "custom_where"), str(error)) from None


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
    for index, entry in enumerate(config.clients.dimensions):
        with _at(("clients", "dimensions", index), document):
            if not isinstance(entry, str):
                rules.dimension(entry, config.timezone)
            elif hit.FIELDS.get(entry, pl.String) != pl.String:
                raise UsageError(f"`{entry}` is not text, so it cannot be a dimension. Remove it.")
    for section, metrics in (("sessions", config.sessions.metrics), ("clients", config.clients.metrics)):
        for name, sql in metrics.items():
            with _at((section, "metrics", name), document):
                rules.metric(sql, config.timezone)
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
        for name, file in config.lookups.items():
            if source.path and Path(file).is_relative_to(source.path):
                raise document.error(
                    ("lookups", name), f"a run would take it for hits. Move it out of {source.path}."
                )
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


def _check_store(config: Config, document: Document) -> None:
    if config.store.type == "parquet" and "://" in config.store.path:
        raise document.error(("store", "path"), "a Parquet store is a local folder. Name one.")
    if config.store.path.startswith("s3://"):
        raise document.error(("store", "path"), "only sources can be on S3. Name a folder, or one on gs://.")
    if config.store.type == "bigquery" and not config.load.dataset_id:
        raise document.error(("store", "type"), "BigQuery needs a dataset. Set `load.dataset_id`.")

"""Makes the days' records, and tells from them what was built with which rules and settings."""

from collections.abc import Mapping, Sequence
from datetime import date

from usage_platform.config import Config, rules
from usage_platform.config.models import ComputedDimension
from usage_platform.core.days import DAY
from usage_platform.core.errors import AuditError, ConfigError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.core.hit import is_open_field
from usage_platform.core.names import dimension_column
from usage_platform.pipeline.plan import Plan, source_settings
from usage_platform.pipeline.rates import Rates, rates_on, read_rates
from usage_platform.store.day_records import DayRecord
from usage_platform.store.state import State
from usage_platform.tables import bits28
from usage_platform.tables.catalog import Catalog
from usage_platform.tables.metrics import Metrics


def new_records(
    catalog: Catalog, state: State, plan: Plan, run_id: str, rates: Rates, fields: Mapping[date, set[str]]
) -> dict[date, DayRecord]:
    """A record without rows and counts for each day in `fields`, which holds its hits' open fields."""
    config, start = catalog.config, min(fields, default=date.min)
    known = {name for day, record in state.days.items() if day < start for name in record.new_fields or ()}
    made = {}
    for day in sorted(fields):
        deliveries = plan.inputs.get(day, {})
        made[day] = DayRecord(
            run_id=run_id,
            inputs=deliveries,
            fingerprints=built_in_fingerprints(catalog),
            source_settings=sorted({source_settings(state.deliveries[key].source) for key in deliveries}),
            usage=_usage_fingerprints(config),
            dimensions=list(dimension_marks(config).values()),
            column_types=column_types(config),
            new_fields=sorted(fields[day] - known),
            first_real_day=plan.first_real_day,
            rates=_rates_fingerprint(rates, day),
            rows={},
            counts={},
        )
        known |= fields[day]
    return made


def check_balances(catalog: Catalog, day: date, record: DayRecord) -> None:
    totals = record.totals
    for table in catalog.daily:
        for balance in table.balances:
            if sum(totals[name] for name in balance.left) != sum(totals[name] for name in balance.right):
                figures = {name: str(totals[name]) for name in (*balance.left, *balance.right)}
                raise AuditError(table.name, day, balance.rule, [figures])


def built_in_fingerprints(catalog: Catalog) -> dict[str, str]:
    names = (table.name for table in catalog.daily if table.name not in catalog.user_tables)
    return {name: catalog.fingerprint(name) for name in names}


def days_under_older_rules(catalog: Catalog, state: State) -> list[date]:
    """The days built before a built-in table existed, or by another version of it."""
    versions = {name: each.partition("-")[0] for name, each in built_in_fingerprints(catalog).items()}
    return [
        day
        for day, record in sorted(state.days.items())
        if any(record.fingerprints.get(name, "").partition("-")[0] != now for name, now in versions.items())
    ]


def days_under_other_settings(catalog: Catalog, state: State) -> list[date]:
    """The days whose built-in tables or rows were made with other settings than today's."""
    sources = {source_settings(source) for source in catalog.config.sources}
    format_1 = _format_1_settings(catalog.config)
    todays = {
        name: (each.partition("-")[2], format_1) for name, each in built_in_fingerprints(catalog).items()
    }
    return [
        day
        for day, record in sorted(state.days.items())
        if not sources.issuperset(record.source_settings)
        or any(
            each.partition("-")[2] not in todays[name]
            for name, each in record.fingerprints.items()
            if name in todays
        )
    ]


def days_built_otherwise(catalog: Catalog, state: State) -> set[date]:
    """The days that a build of the same hits could change, in any table."""
    rates = read_rates(catalog.config)
    return {
        *days_under_other_settings(catalog, state),
        *(
            day
            for day, record in state.days.items()
            if record.rates != _rates_fingerprint(rates, day)
            or any(
                record.fingerprints.get(each.name) != catalog.fingerprint(each.name) for each in catalog.daily
            )
        ),
    }


def known_fields(state: State, days: Sequence[date]) -> tuple[date | None, set[str]]:
    """The first of the days whose record says which ids and properties it has, and those of all such days."""
    recorded = {day: fields for day in days if (fields := state.days[day].new_fields) is not None}
    return min(recorded, default=None), {name for fields in recorded.values() for name in fields}


def named_fields(catalog: Catalog) -> list[tuple[str, str]]:
    """Each setting that makes a column or table of an id or property, and that field."""
    config = catalog.config
    fields = {
        **{f"The dimension `{n}`": rules.fields_in([value]) for n, value in rules.dimensions(config).items()},
        **{f"The usage `{name}`": rules.fields_in([test]) for name, test in rules.usage(config).items()},
        **{
            f"The metric `{name}`": Metrics({name: sql}, config.timezone).fields
            for name, sql in (*config.sessions.metrics.items(), *config.clients.metrics.items())
        },
        **{f"The table `{name}`": set(catalog[name].fields) for name in catalog.user_tables},
    }
    return [(user, name) for user, names in fields.items() for name in sorted(filter(is_open_field, names))]


def usage_since(config: Config, state: State, start: date) -> dict[str, date]:
    """For each usage condition, the first day whose 28 days all have it, if `start` and later ones do."""
    since = {}
    for name, condition in _usage_fingerprints(config).items():
        without = [
            day for day, record in state.days.items() if day < start and record.usage.get(name) != condition
        ]
        since[name] = max(without) + DAY * bits28.DAYS if without else date.min
    return since


def dimension_marks(config: Config) -> dict[str, str]:
    """By column, how a record names each entry of `clients.dimensions`."""
    return dict(
        (each.name, f"{each.name}={fingerprint(each.sql)}")
        if isinstance(each, ComputedDimension)
        else (dimension_column(each), each)
        for each in config.clients.dimensions
    )


def require_same_types(config: Config, state: State, start: date) -> None:
    """Refuses to give a column a type that it does not have on the days before `start`."""
    todays = column_types(config)
    for day, record in sorted(state.days.items()):
        for column, kind in record.column_types.items() if day < start else ():
            if todays.get(column, kind) != kind:
                redo = "" if day < state.expiry.before else f", or run `usage-platform redo {day}`"
                raise ConfigError(
                    f"The column `{column.partition('.')[2]}` is {kind} in the tables from {day} on, and "
                    f"{todays[column]} by today's settings. Give it another name{redo}."
                )


def column_types(config: Config) -> dict[str, str]:
    """The SQL type of each column that `dimensions` and `metrics` add."""
    texts = {
        f"{section}.{name}": "STRING"
        for name in dimension_marks(config)
        for section in ("sessions", "clients")
    }
    return texts | {
        f"{section}.{name}": rules.metric(sql, config.timezone).result.kind
        for section, metrics in (("sessions", config.sessions.metrics), ("clients", config.clients.metrics))
        for name, sql in metrics.items()
    }


def _rates_fingerprint(rates: Rates, day: date) -> str | None:
    return fingerprint(sorted(known.items())) if (known := rates_on(rates, day)) else None


def _usage_fingerprints(config: Config) -> dict[str, str]:
    return {name: fingerprint(condition) for name, condition in config.clients.usage.items()}


def _format_1_settings(config: Config) -> str:
    """The one fingerprint that store format 1 kept for all tables."""
    shaping = {"extract", "transforms", "sessions", "clients", "retention", "week_start"}
    settings = config.model_dump(include=shaping, exclude_defaults=True)
    load = config.load.model_dump(include={"site_id", "where", "stitching", "ids"}, exclude_defaults=True)
    return fingerprint({name: value for name, value in settings.items() if value}, load)

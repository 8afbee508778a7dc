"""Asset checks. The errors are found before anything is published; here they are only reported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import dagster as dg
import polars as pl

from usage_platform.config import Config
from usage_platform.core.days import day_of, describe_days
from usage_platform.core.errors import AuditError
from usage_platform.deliveries.intake import Receipt
from usage_platform.orchestration.names import Names
from usage_platform.pipeline import status
from usage_platform.pipeline.plan import Plan, make_plan
from usage_platform.pipeline.stretch import Stretch
from usage_platform.store.state import State
from usage_platform.tables.id_links import over_limit

from .metadata import as_table

_SHOWN_ROWS = 20
_SCHEMA = "schema"
# Rule -> its asset and check.
_RECONCILIATIONS = {
    "every row delivered is in hits or trash": ("hits", "rows_are_conserved"),
    "DAU equals the rows of clients_daily": ("clients_last_seen", "dau_matches_clients_daily"),
}
# Check -> its asset and description.
_WARNINGS = {
    "files_are_readable": ("intake", "Every file in the inbox could be read."),
    "sources_are_live": ("intake", f"Every source has hits in the last {status.QUIET_DAYS} finished days."),
    "no_hits_are_waiting": ("raw_hits", "No hits came too late for `task.start_date`. `redo` takes them in."),
    "volume_is_usual": ("raw_hits", f"Hits are within a factor of {status.VOLUME_FACTOR} of the weekday's."),
    "ids_are_within_limits": (
        "profiles",
        "No value is over `max_clients` and no client over `max_values`. "
        "Ids show here by a keyed hash; `usage-platform status --ids` spells them out.",
    ),
}
# An internal table fails the check of the asset that it serves.
_ASSET_OF = {"open_sessions": "sessions", "sessions_so_far": "sessions", "id_links": "profiles"}


def intake_specs(names: Names) -> list[dg.AssetCheckSpec]:
    return _warning_specs(names, ["intake"])


def table_specs(names: Names, tables: Sequence[str]) -> list[dg.AssetCheckSpec]:
    description = "The table's pandera schema holds: types, nulls, values, keys and rules across columns."
    return [
        *(dg.AssetCheckSpec(_SCHEMA, asset=names.key(table), description=description) for table in tables),
        *(
            dg.AssetCheckSpec(check, asset=names.key(table), description=f"On each day, {rule}.")
            for rule, (table, check) in _RECONCILIATIONS.items()
        ),
        *_warning_specs(names, tables),
    ]


def report(
    context: dg.AssetExecutionContext, results: Iterable[dg.AssetCheckResult]
) -> Iterator[dg.AssetCheckResult | dg.AssetCheckEvaluation]:
    """A run builds every table, so it also records the checks that were not selected."""
    keys = {(key.asset_key, key.name) for key in context.selected_asset_check_keys}
    for result in results:
        if (result.asset_key, result.check_name) not in keys:
            context.instance.report_runless_asset_event(as_event(result))
        elif context.has_partition_key or context.has_partition_key_range:
            yield result
        else:
            # For a result, Dagster would look up the partitions of a run that has none, and fail.
            yield as_event(result)


def as_event(result: dg.AssetCheckResult) -> dg.AssetCheckEvaluation:
    assert result.asset_key and result.check_name
    return dg.AssetCheckEvaluation(
        result.asset_key,
        result.check_name,
        result.passed,
        result.metadata,
        severity=result.severity,
        description=result.description,
    )


def of_intake(names: Names, config: Config, state: State, receipt: Receipt) -> list[dg.AssetCheckResult]:
    return [
        _of_unreadable(names, state.problems | receipt.unreadable),
        _of_quiet_sources(names, config, state),
    ]


def between_runs(names: Names, config: Config, state: State, plan: Plan) -> list[dg.AssetCheckResult]:
    """The warnings that can arise although no day is built."""
    return [*of_intake(names, config, state, Receipt()), _of_late_hits(names, plan)]


def of_failure(names: Names, error: AuditError) -> dg.AssetCheckResult:
    table, check = _RECONCILIATIONS.get(error.rule, (_ASSET_OF.get(error.table, error.table), _SCHEMA))
    return dg.AssetCheckResult(
        passed=False,
        asset_key=names.key(table),
        check_name=check,
        description=str(error),
        metadata={"day": str(error.day), "rule": error.rule, "sample rows": as_table(error.sample)},
    )


def of_stretch(names: Names, tables: Sequence[str], stretch: Stretch) -> list[dg.AssetCheckResult]:
    """For a stretch that passed all that can fail a run.

    Dagster shows a check without a result as skipped, which would hide a warning. So a run that had no
    day to build answers for the latest one.
    """
    plan = make_plan(stretch.store, stretch.state)
    days = stretch.days or plan.fresh[-1:]
    if not days:
        return []
    passed = [*((table, _SCHEMA) for table in tables), *_RECONCILIATIONS.values()]
    span = {"days": describe_days(days)}
    unusual = [
        {"day": str(day), "hits": hits, "usual": usual}
        for day, (hits, usual) in status.unusual_days(plan, days).items()
    ]
    staged = [str(f) for each in stretch.staged.folders.get("id_links", {}).values() for f in each.glob("*")]
    links = [
        over_limit(
            pl.scan_parquet(staged) if staged else stretch.store.tables.scan("id_links", days)
        ).collect()
    ]
    crowded = [
        {"field": field, "id": stretch.state.pseudonym(value)}
        for field, value in pl.concat(links).unique().sort("field", "value").rows()
    ]
    return [
        *(
            dg.AssetCheckResult(passed=True, asset_key=names.key(table), check_name=check, metadata=span)
            for table, check in passed
        ),
        _of_late_hits(names, plan),
        _warning(names, "volume_is_usual", unusual),
        _warning(names, "ids_are_within_limits", crowded),
    ]


def _of_unreadable(names: Names, problems: Mapping[str, str]) -> dg.AssetCheckResult:
    rows = [{"file": name, "problem": problem} for name, problem in problems.items()]
    return _warning(names, "files_are_readable", rows)


def _of_quiet_sources(names: Names, config: Config, state: State) -> dg.AssetCheckResult:
    today = day_of(datetime.now(UTC), config.timezone)
    places = {source.name: source.table or source.path for source in config.sources}
    quiet = status.quiet_sources(state, places, today)
    rows = [{"source": places[name], "latest hits": str(day)} for name, day in quiet.items()]
    return _warning(names, "sources_are_live", rows)


def _of_late_hits(names: Names, plan: Plan) -> dg.AssetCheckResult:
    rows = [{"day": str(day), "hits": hits} for day, hits in plan.late.items()]
    return _warning(names, "no_hits_are_waiting", rows)


def _warning_specs(names: Names, tables: Sequence[str]) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(check, asset=names.key(table), description=description)
        for check, (table, description) in _WARNINGS.items()
        if table in tables
    ]


def _warning(names: Names, check: str, findings: Sequence[Mapping[str, Any]]) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        passed=not findings,
        asset_key=names.key(_WARNINGS[check][0]),
        check_name=check,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"count": len(findings), "findings": as_table(findings[:_SHOWN_ROWS])} if findings else {},
    )

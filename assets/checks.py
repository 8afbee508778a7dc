"""Asset checks: one for each table's schema, each balance between tables, and each topic of the notices."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import islice

import dagster as dg

from usage_platform.assets.metadata import SHOWN_ROWS, Metadata, as_markdown, as_table
from usage_platform.core.days import describe_days
from usage_platform.core.errors import AuditError
from usage_platform.orchestration.dagster_names import INTAKE, Names
from usage_platform.pipeline.notices import TOPICS, Facts, Notice, Topic
from usage_platform.tables.catalog import Catalog

# On `intake`. It turns the graph red where a failing sensor would show only on a page of its own.
RUNS_CAN_START = "runs_can_start"
_SCHEMA = "schema"
_DAMAGED_DAYS = "damaged days"
_HOW_RULES_ARE_JUDGED = (
    "A run judges each day before it is published, and publishes nothing if one fails. "
    "Executed alone, this check judges every stored day."
)
_HOW_NOTICES_ARE_JUDGED = "This is judged for the whole store, whichever days a run builds."
Evaluation = dg.AssetCheckEvaluation


def intake_specs(names: Names) -> list[dg.AssetCheckSpec]:
    description = "The sensor can read `usage.yaml`, the store and the sources, and its runs do their work."
    return [
        dg.AssetCheckSpec(RUNS_CAN_START, asset=names.key(INTAKE), description=description),
        *_notice_specs(names, [INTAKE]),
    ]


def table_specs(names: Names, catalog: Catalog) -> list[dg.AssetCheckSpec]:
    rules = [
        dg.AssetCheckSpec(
            check, asset=names.key(asset), description=f"{rule} {_HOW_RULES_ARE_JUDGED}", blocking=True
        )
        for (asset, check), rule in _rules(catalog).items()
    ]
    return [*rules, *_notice_specs(names, [table.name for table in catalog.assets])]


def of_topic(names: Names, topic: Topic, notices: Sequence[Notice]) -> Evaluation:
    rows = list(islice((row for notice in notices for row in notice.rows), SHOWN_ROWS))
    return Evaluation(
        dg.AssetKey(names.key(topic.asset)),
        topic.name,
        passed=not notices,
        metadata={"findings": as_table(rows)} if rows else {},
        severity=dg.AssetCheckSeverity.ERROR if topic.is_error else dg.AssetCheckSeverity.WARN,
        description="\n\n".join(as_markdown(notice.text) for notice in notices[:SHOWN_ROWS]) or None,
    )


def of_notices(names: Names, facts: Facts, topics: Iterable[Topic]) -> list[Evaluation]:
    return [of_topic(names, topic, list(topic.find(facts))) for topic in topics]


def of_sensor(names: Names, trouble: str | None) -> Evaluation:
    return Evaluation(
        dg.AssetKey(names.key(INTAKE)),
        RUNS_CAN_START,
        trouble is None,
        description=trouble and as_markdown(trouble),
    )


def of_failure(names: Names, catalog: Catalog, error: AuditError) -> Evaluation:
    """For the rule that stopped a run."""
    asset, check = _check_of(catalog, error)
    details: Metadata = {"day": str(error.day), "rule": error.rule, "sample rows": as_table(error.sample)}
    return Evaluation(
        dg.AssetKey(names.key(asset)), check, False, details, description=as_markdown(str(error))
    )


def of_rules(
    names: Names,
    catalog: Catalog,
    days: Mapping[str, list[date]],
    damage: Iterable[AuditError],
    *,
    blocking: bool,
) -> list[Evaluation]:
    """Evaluates every rule: each asset's `days` have passed, but for the `damage` found in the store."""
    faults: dict[tuple[str, str], list[AuditError]] = defaultdict(list)
    for error in damage:
        faults[_check_of(catalog, error)].append(error)
    evaluations = []
    for asset, check in _rules(catalog):
        key, found = dg.AssetKey(names.key(asset)), faults[asset, check]
        if not found:
            evaluations.append(
                Evaluation(key, check, True, {"days": describe_days(days[asset]) if days[asset] else "none"})
            )
            continue
        damaged = sorted({str(error.day) for error in found})
        rows = [{"table": error.table, "day": str(error.day), "rule": error.rule} for error in found]
        details: Metadata = {
            _DAMAGED_DAYS: dg.MetadataValue.json(damaged),
            "findings": as_table(rows[:SHOWN_ROWS]),
            "sample rows": as_table(found[0].sample),
        }
        text = (
            f'The stored {found[0].table} of {found[0].day} breaks the rule "{found[0].rule}". '
            "Materialize the damaged days to write them anew."
        )
        evaluations.append(
            Evaluation(key, check, False, details, description=as_markdown(text), blocking=blocking)
        )
    return evaluations


def days_found_damaged(instance: dg.DagsterInstance, names: Names, catalog: Catalog) -> set[date]:
    """The stored days that the rules' last results name. Building other days must not clear those."""
    keys = [dg.AssetCheckKey(dg.AssetKey(names.key(asset)), check) for asset, check in _rules(catalog)]
    days: set[date] = set()
    for summary in instance.event_log_storage.get_asset_check_summary_records(keys).values():
        record = summary.last_completed_check_execution_record
        found = record.evaluation.metadata.get(_DAMAGED_DAYS) if record and record.evaluation else None
        if isinstance(found, dg.JsonMetadataValue):
            days.update(date.fromisoformat(str(day)) for day in found.data or ())
    return days


def is_hidden(instance: dg.DagsterInstance, key: dg.AssetCheckKey) -> bool:
    """Whether the UI shows no result for the check.

    Of two runs at once, Dagster keeps the check of the later to start, and hides it if the other ends last.
    """
    record = instance.get_latest_asset_check_evaluation_record(key)
    if record is None or record.status.name == "PLANNED" or record.evaluation is None:
        return True
    latest = instance.get_latest_materialization_event(key.asset_key)
    return (
        latest is not None and latest.run_id != record.run_id and latest.timestamp >= record.create_timestamp
    )


def last_runs_result(instance: dg.DagsterInstance, key: dg.AssetCheckKey) -> Evaluation | None:
    """What the run that last wrote the check's asset found, if it judged the check."""
    latest = instance.get_latest_materialization_event(key.asset_key)
    if latest is None:
        return None
    for entry in reversed(instance.all_logs(latest.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)):
        found = entry.get_dagster_event().event_specific_data
        if isinstance(found, Evaluation) and found.asset_check_key == key:
            return _repeated(found)
    return None


def report(
    context: dg.AssetExecutionContext, evaluations: Iterable[Evaluation]
) -> Iterator[Evaluation | dg.Output[None]]:
    """Records checks, also those that were not selected, whose assets the run has written all the same.

    An `AssetCheckResult` will not do. It fails a run without partitions, and in a run with some, it leaves
    the entry that Dagster has planned for each day as "Skipped".
    """
    outputs = {spec.key: name for name, spec in context.assets_def.check_specs_by_output_name.items()}
    planned = context.run.partitions_subset
    days: list[str | None] = [*planned.get_partition_keys()] if planned else [None]
    for each in evaluations:
        if each.asset_check_key not in context.selected_asset_check_keys:
            if context.selected_asset_keys:
                yield each
            continue
        yield dg.Output(None, outputs[each.asset_check_key])
        for day in days:
            yield _repeated(each, day, blocking=each.blocking)


def _repeated(result: Evaluation, day: str | None = None, *, blocking: bool | None = None) -> Evaluation:
    """The same finding, as a new result."""
    return Evaluation(
        result.asset_key,
        result.check_name,
        result.passed,
        result.metadata,
        severity=result.severity,
        description=result.description,
        blocking=blocking,
        partition=day,
    )


def _rules(catalog: Catalog) -> dict[tuple[str, str], str]:
    """What each blocking check holds, by its asset and name."""
    schema = "The table's pandera schema holds: types, nulls, values, keys and rules across columns."
    return {(table.name, _SCHEMA): schema for table in catalog.assets} | {
        (catalog.asset_of(table.name), balance.name): f"On each day, {balance.rule}."
        for table in catalog.daily
        for balance in table.balances
    }


def _check_of(catalog: Catalog, error: AuditError) -> tuple[str, str]:
    balances = {balance.rule: balance.name for balance in catalog[error.table].balances}
    return catalog.asset_of(error.table), balances.get(error.rule, _SCHEMA)


def _notice_specs(names: Names, assets: Sequence[str]) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(
            topic.name,
            asset=names.key(topic.asset),
            description=f"{topic.description} {_HOW_NOTICES_ARE_JUDGED}",
        )
        for topic in TOPICS
        if topic.asset in assets
    ]

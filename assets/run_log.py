"""Says in a run's log which days and tables it writes, and why."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date

import dagster as dg

from usage_platform.core.days import describe_days
from usage_platform.pipeline.stretch import Stretch


def require_days(context: dg.AssetExecutionContext, stretch: Stretch, requested: list[date]) -> None:
    """Fails a run of which no day can be built, and warns of the days that it leaves out."""
    buildable = stretch.plan.days
    why = (
        f"The tables span {describe_days(buildable)}: they end with the latest finished day that has hits."
        if buildable
        else "No finished day has hits yet."
    )
    if final := [day for day in requested if day in stretch.plan.expired]:
        why = f"The hits of {describe_days(final)} have expired, so those tables are final. {why}"
    left_out = sorted({*requested} - {*buildable} | {*final})
    if requested and left_out == requested:
        raise dg.Failure(
            f"Nothing to build for {describe_days(requested)}. {why} Materialize `intake` first."
        )
    if left_out:
        context.log.warning(
            f"Left out: {describe_days(left_out)}. {why} Your own downstream assets in this run are skipped."
        )


def explain_days(
    context: dg.AssetExecutionContext,
    stretch: Stretch,
    requested: list[date],
    written: Mapping[str, list[date]],
) -> None:
    """`written` holds the days of each table."""
    log, days = context.log.info, stretch.days
    if stretch.corrected_clients is not None:
        log(f"Correcting {describe_days(days)} for {stretch.corrected_clients:,} of the clients.")
        for name, own in written.items():
            log(f"{name} differs on {describe_days(own)}." if own else f"{name} stays as it is.")
        return
    if not requested:
        log(f"Writing {describe_days(days)}, which were missing or stale." if days else "No day is stale.")
    else:
        log(f"Writing {describe_days([day for day in days if day in requested])}, as requested.")
        if before := [day for day in days if day < requested[0]]:
            log(f"Also writing {describe_days(before)}: they were stale, and later days build on them.")
        if after := [day for day in days if day > requested[-1]]:
            log(f"Also writing {describe_days(after)}: they build on days that have changed.")
    selected = {key.path[-1] for key in context.selected_asset_keys}
    if others := [name for name in written if written[name] and name not in selected]:
        log(f"Also writing {', '.join(others)}: a day's tables come from one pass over its hits.")
    beyond = defaultdict(list)
    for name, own in written.items():
        if extra := sorted(set(own) - set(days)):
            beyond[describe_days(extra)].append(name)
    for span, tables in beyond.items():
        log(f"Also writing {', '.join(tables)} of {span}: later hits or a new definition change those.")

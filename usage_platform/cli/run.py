"""`run` and `status`."""

from typing import Annotated

import typer

from usage_platform.cli.terminal import ConfigOption, say, show


def run(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="Files, folders or globs.  [default: source.path]"),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Let a first or shorter store.keep_raw delete old hits.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Take in new files and build every stale day."""
    from usage_platform import runner
    from usage_platform.cli import building
    from usage_platform.config import load_config

    settings = load_config(config)
    load = settings.load
    if "type" not in settings.store.model_fields_set and (
        load.project_id or load.dataset_id or load.table_id
    ):
        say(f"Writing locally, to {settings.store.path}. For BigQuery, set store.type: bigquery.")
    outcome = building.build(settings, lambda progress: runner.run(settings, paths or (), progress, yes=yes))
    building.fail_on_unreadable(outcome)


def status(
    deliveries: Annotated[bool, typer.Option("--deliveries", help="Also list every delivery.")] = False,
    ids: Annotated[
        bool, typer.Option("--ids", help="Also list the ids over their stitching limits.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Show built, stale and waiting days, and where every row is."""
    from usage_platform.cli import summary
    from usage_platform.config import load_config
    from usage_platform.pipeline.notices import Facts, Reach, find_notices, store_is_whole
    from usage_platform.pipeline.plan import make_plan
    from usage_platform.store import open_store

    store = open_store(load_config(config))
    state = store.state.read()
    plan = make_plan(store, state)
    lines = [*summary.of_days(plan), *summary.of_rows(state, plan)]
    lines += find_notices(store, state, plan, Reach.STATUS)
    if deliveries:
        from usage_platform.deliveries.corrections import list_deliveries

        lines += ["Deliveries:", *(f"  {line}" for line in list_deliveries(state))]
    if ids:
        from usage_platform.tables.id_links import over_limit

        over = over_limit(store.tables.scan("id_links")).rows()
        lines += [
            "Over their stitching limits:",
            *(f"  {field} {value} ({state.pseudonym(value)})" for field, value in over),
        ]
    show("\n".join(lines))
    if any(store_is_whole.find(Facts(store, state, plan))):
        raise typer.Exit(1)

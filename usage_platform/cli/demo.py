"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer

from usage_platform.cli.terminal import say, show
from usage_platform.core.errors import UsageError

_MARKER = ".demo"
_MADE_BY_THE_DEMO = ("inbox", "warehouse", ".dagster")


def demo(folder: Annotated[Path, typer.Argument(help="Where to put the project.")] = Path("demo")) -> None:
    """Make 10 weeks of sample hits and build every table from them."""
    import shutil

    import polars as pl

    from usage_platform import runner
    from usage_platform.analysis import write_report
    from usage_platform.cli import building
    from usage_platform.config import load_config
    from usage_platform.core.dates import resolve_day
    from usage_platform.pipeline.notices import command
    from usage_platform.sample import write_sample
    from usage_platform.store import open_store

    if folder.exists() and not (folder / _MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(
            f"{folder} exists and is not the demo's. Name another folder: usage-platform demo FOLDER"
        )
    for name in _MADE_BY_THE_DEMO:
        shutil.rmtree(folder / name, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    say(f"Writing sample hits to {folder / 'inbox'}")
    write_sample(folder, resolve_day("yesterday", "UTC"))
    config = load_config(folder / "usage.yaml")
    outcome = building.build(config, lambda progress: runner.run(config, progress=progress))

    last = outcome.plan.days[-1]
    active = outcome.state.days[last].counts
    show(f"\nOn {last}: DAU {active['dau']:,}, WAU {active['wau']:,}, MAU {active['mau']:,}.")
    first_weeks = (
        open_store(config).tables.scan("retention").filter(dimension="all", period=1, is_warm_up=False)
    )
    rates = first_weeks.group_by("kind").agg(pl.sum("n_week_clients") / pl.sum("total_clients")).sort("kind")
    show(
        "Week 1 retention: "
        + ", ".join(f"{kind} users {rate:.0%}" for kind, rate in rates.collect().rows())
        + "."
    )
    show(f"The report: {write_report(config, folder / 'report.html')}")
    show("\nTry next:")
    for words in ("ui", 'query "SELECT * FROM active_users ORDER BY 1 DESC LIMIT 7"', "retention --by os"):
        show(f"  {command(config, words)}")

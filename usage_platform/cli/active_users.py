"""The `active-users` command."""

from typing import Annotated

import typer

from usage_platform.cli.analyses import (
    ByOption,
    ChartOrOutputOption,
    LevelOption,
    SampleOption,
    WhereOption,
    answer_and_present,
)
from usage_platform.cli.output import FormatOption
from usage_platform.cli.terminal import ConfigOption


def active_users(
    by: ByOption = None,
    usage: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="What makes a day active: seen, visited_5_uri and the like, or a name in clients.usage.",
        ),
    ] = "seen",
    level: LevelOption = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="The first day.  [default: 28 days in all]")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="DATE", help="The last day.  [default: the last one built]")
    ] = None,
    where: WhereOption = None,
    sample: SampleOption = None,
    format: FormatOption = None,
    output: ChartOrOutputOption = None,
    config: ConfigOption = None,
) -> None:
    """Count DAU, WAU, MAU, and new, returning, resurrected and dormant users."""
    from usage_platform.analysis.activity import answer

    answer_and_present(
        lambda history: answer(history, by or (), usage, level, start, end, where, sample),
        format,
        output,
        config,
    )

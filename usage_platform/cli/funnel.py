"""The `funnel` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from usage_platform.cli.analyses import analysis_command

if TYPE_CHECKING:
    from usage_platform.analysis.answer import Answer
    from usage_platform.analysis.scope import Scope


@analysis_command
def funnel(
    scope: "Scope",
    steps: Annotated[
        list[str],
        typer.Argument(metavar="STEP STEP...", help="In order, each an event's name or a condition."),
    ],
    window: Annotated[
        str,
        typer.Option(
            "--window",
            metavar="TIME",
            help="The time from the first step to the last: 30m, 12h, 7d or session.",
        ),
    ] = "7d",
) -> "Answer":
    """Count the users that take some steps in order, and where they drop out."""
    from usage_platform.analysis.funnels import answer

    return answer(scope, steps, window)

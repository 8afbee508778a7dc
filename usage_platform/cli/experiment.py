"""The `experiment` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from usage_platform.cli.analyses import analysis_command

if TYPE_CHECKING:
    from usage_platform.analysis.answer import Answer
    from usage_platform.analysis.scope import Scope


@analysis_command
def experiment(
    scope: "Scope",
    metric: Annotated[
        list[str],
        typer.Option(
            metavar="M",
            help="A STEP (the share who did it), revenue, days_active or a name in clients.metrics. "
            "May be given several times.",
        ),
    ],
    more_metrics: Annotated[list[str] | None, typer.Argument(metavar="[M]...", hidden=True)] = None,
    enrolment: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Who was enrolled: an id, a date and a branch.")
    ] = None,
    exposure: Annotated[
        str | None, typer.Option(metavar="STEP", help="The hit that enrols a user, in place of a file.")
    ] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The field of that hit that names the branch.")
    ] = None,
    window: Annotated[
        str, typer.Option("--window", metavar="TIME", help="For how long each user is measured.")
    ] = "14d",
    split: Annotated[
        str | None,
        typer.Option(
            metavar="SHARES", help="The planned sizes, such as control=90,new=10.  [default: equal]"
        ),
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="BRANCH", help="What to compare with.  [default: control]")
    ] = None,
    adjust: Annotated[bool, typer.Option(help="Narrow the intervals by earlier usage (CUPED).")] = True,
) -> "Answer":
    """Compare the branches of an experiment, with intervals."""
    from usage_platform.analysis.experiments import answer

    return answer(
        scope,
        [*metric, *(more_metrics or ())],
        enrolment=enrolment,
        exposure=exposure,
        branch=branch,
        window=window,
        split=split,
        against=against,
        adjust=adjust,
    )

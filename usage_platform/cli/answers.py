"""The `revenue`, `attribution` and `pages` commands."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from usage_platform.cli.analyses import analysis_command

if TYPE_CHECKING:
    from usage_platform.analysis.answer import Answer
    from usage_platform.analysis.scope import Scope

_Unit = Literal["day", "week", "month"]


@analysis_command
def revenue(
    scope: "Scope",
    cohorts: Annotated[
        _Unit, typer.Option(help="Pool the users that are new in one day, week or month.")
    ] = "month",
    unit: Annotated[_Unit, typer.Option(help="A period's length.")] = "month",
    periods: Annotated[
        int | None, typer.Option(metavar="N", help="Show periods 0 to N.  [default: all that are over]")
    ] = None,
) -> "Answer":
    """Add up what each cohort of new users pays, period by period."""
    from usage_platform.analysis.cohort_revenue import answer

    return answer(scope, cohorts, unit, periods)


@analysis_command
def attribution(
    scope: "Scope",
    step: Annotated[
        str, typer.Argument(metavar="STEP", help="The conversion: an event's name or a condition.")
    ],
    model: Annotated[
        Literal["first", "last", "last-non-direct", "linear"],
        typer.Option(case_sensitive=False, help="Which of the sessions before a conversion get the credit."),
    ] = "last-non-direct",
    window: Annotated[
        str, typer.Option("--window", metavar="TIME", help="How far to look back, such as 30m, 12h or 7d.")
    ] = "30d",
) -> "Answer":
    """Credit conversions and their revenue to the channels that brought the users."""
    from usage_platform.analysis.conversion_credit import answer

    return answer(scope, step, model, window)


@analysis_command
def pages(scope: "Scope") -> "Answer":
    """Count each page's views, users, entrances and exits, with its median time."""
    from usage_platform.analysis.page_usage import answer

    return answer(scope)

"""The `retention` command."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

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
from usage_platform.core.errors import UsageError


def retention(
    anchor: Annotated[
        Literal["creation", "first-seen", "baseline"] | None,
        typer.Option(
            help="Day 0: profile creation or the first day seen for new users, or a baseline week's start "
            "for existing users.  [default: creation]"
        ),
    ] = None,
    event: Annotated[
        str | None, typer.Option(metavar="STEP", help="Anchor at the first hit with this event or condition.")
    ] = None,
    enrolment: Annotated[
        Path | None,
        typer.Option(
            "--enrolment",
            "--enrollment",
            metavar="FILE",
            help="Anchor at the dates in a file with client_id or ids.KEY, date, and optionally branch.",
        ),
    ] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="DATE", help="The first anchor day.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="DATE", help="The last anchor day.")] = None,
    where: WhereOption = None,
    sample: SampleOption = None,
    level: LevelOption = None,
    usage: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="What counts as coming back: seen, visited_5_uri and the like, or a name in clients.usage.",
        ),
    ] = "seen",
    unit: Annotated[Literal["day", "week", "month"], typer.Option(help="A period's length.")] = "week",
    periods: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many periods.  [default: 28 days, retention.weeks, or 6 months]"),
    ] = None,
    brackets: Annotated[
        str | None,
        typer.Option(
            "--brackets", "--period", metavar="LIST", help="Just these periods or ranges, such as 1,2-4."
        ),
    ] = None,
    mode: Annotated[
        Literal["exact", "on-or-after"],
        typer.Option(help="Retained means seen in the period, or in it or at any later time."),
    ] = "exact",
    by: ByOption = None,
    cohorts: Annotated[
        Literal["day", "week", "month"] | None,
        typer.Option(help="Split by the anchor's day, week or month."),
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Compare the groups of a column or a condition in one period."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The group to compare with.  [default: control, false, largest]"),
    ] = None,
    strata: Annotated[bool, typer.Option("--strata", help="Show the comparison in each stratum.")] = False,
    format: FormatOption = None,
    output: ChartOrOutputOption = None,
    config: ConfigOption = None,
) -> None:
    """Measure how many users of a cohort come back, or compare groups of them."""
    from usage_platform.analysis import cohort_retention as retained
    from usage_platform.analysis import comparison
    from usage_platform.analysis.cohort_members import CohortOptions

    options = CohortOptions(
        anchor=anchor,
        event=event,
        enrolment=enrolment,
        start=start,
        end=end,
        where=where,
        sample=sample,
        level=level,
        usage=usage,
    )
    if compare is None:
        if against is not None or strata:
            raise UsageError("--against and --strata belong to a comparison. Add --compare COLUMN.")
        analyse = partial(retained.answer, count=periods, brackets=brackets, by=by or (), split=cohorts)
    else:
        if by or cohorts or periods is not None:
            raise UsageError(
                "--compare takes one cohort and one period. "
                "Use --where for --by, --from and --to for --cohorts, and --period for --periods."
            )
        analyse = partial(
            comparison.answer, group=compare, against=against, period=brackets, shows_strata=strata
        )
    answer_and_present(partial(analyse, options=options, unit=unit, mode=mode), format, output, config)

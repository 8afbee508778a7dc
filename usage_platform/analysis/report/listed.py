"""The report's cards of the funnels and experiments that `usage.yaml` lists."""

import math
from datetime import timedelta

from usage_platform.analysis.answer import NothingToMeasureError
from usage_platform.analysis.charts import plots
from usage_platform.analysis.charts.drawing import to_svg
from usage_platform.analysis.charts.labels import label
from usage_platform.analysis.experiments import experiment
from usage_platform.analysis.funnels import funnel
from usage_platform.analysis.report.asking import Asked, Source
from usage_platform.analysis.report.cards import Card, Cell, Row, Table, count_cell, sentence
from usage_platform.analysis.report.coverage import Span
from usage_platform.analysis.steps import parse_window
from usage_platform.core.days import DAY
from usage_platform.core.errors import InputError, UsageError
from usage_platform.tables.bits28 import DAYS


def funnel_card(source: Source, title: str) -> Card:
    """Takes the attempts of the latest 28 days whose windows are all over."""
    coverage, settings = source.coverage, source.history.config.report.funnels[title]
    options = settings.model_dump(exclude={"steps"})
    try:
        window = timedelta() if settings.window.lower() == "session" else parse_window(settings.window)
        last = coverage.last - DAY * math.ceil(window / DAY)
        # On a young store the funnel finds what is over, or says that nothing is.
        span = Span(last - DAY * (DAYS - 1), last) if last >= coverage.first else coverage.up_to(DAYS)
        asked = source.ask(funnel, settings.steps, **options, start=span.first, end=span.last)
    except UsageError as error:
        return Card(title, "", warnings=[sentence(error)])
    return _card(source, title, asked)


def experiment_card(source: Source, title: str) -> Card:
    config = source.history.config
    settings = config.report.experiments[title]
    options = settings.model_dump() | {
        "enrolment": settings.enrolment and config.directory / settings.enrolment
    }
    try:
        asked = source.ask(experiment, **options)
    except (UsageError, InputError) as error:
        # A complaint about the file can quote a person's id.
        may_quote = settings.enrolment and not isinstance(error, NothingToMeasureError)
        why = f"Cannot be measured. `usage-platform experiment --enrolment {settings.enrolment}` says why."
        return Card(title, "", warnings=[why if may_quote else sentence(error)])
    tables = [
        Table([label(*key), "Users", "Mean", "Difference"], [_branch(row) for row in rows.to_dicts()])
        for key, rows in asked.frame.partition_by("metric", *asked.answer.groups, as_dict=True).items()
    ]
    return _card(source, title, asked, tables)


def _branch(row: plots.Row) -> Row:
    mean, difference, ends = plots.describe_branch(row)
    return Row(label(row["branch"]), [count_cell(row["total"]), Cell(mean), Cell(difference, remark=ends)])


def _card(source: Source, title: str, asked: Asked, tables: list[Table] | None = None) -> Card:
    answer = asked.answer
    spec, notes = plots.plot(answer)
    return Card(
        title,
        f"{answer.title}.",
        to_svg(spec),
        tables or (),
        [*notes, *answer.left_out, source.coverage.doubt(Span(answer.days[0], source.history.last_day))],
        [asked.command],
        [warning for warning in answer.warnings if warning not in source.history.warnings],
    )

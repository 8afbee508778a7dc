"""What the analyses' commands share: their options, and how an answer is shown."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from usage_platform.cli.output import Format, FormatOption, check_output, write_frame
from usage_platform.cli.terminal import ConfigOption, say, show
from usage_platform.cli.tuning import tune_for_arrays

if TYPE_CHECKING:
    from usage_platform.analysis.answer import Answer
    from usage_platform.analysis.history import History

ByOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN",
        help="Split by a dimension, a first_* column or a condition. May be given several times.",
    ),
]
WhereOption = Annotated[
    str | None, typer.Option(metavar="SQL", help="Count only the users that meet this condition.")
]
SampleOption = Annotated[
    str | None, typer.Option(metavar="RANGE", help="Count only these sample_ids, such as 42 or 0-9.")
]
_Level = Literal["client", "profile", "account"]
_LEVELS = "Count cookies and devices, people across them, or their accounts."
LevelOption = Annotated[
    _Level | None, typer.Option(case_sensitive=False, help=f"{_LEVELS}  [default: analysis.level]")
]

ChartOrOutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write the result to this file, or its chart to .html, .svg or .png.",
    ),
]
_CHART_ENDINGS = (".html", ".svg", ".png")

# The options that make a `Selection`, by its keys.
_SELECTION = {
    "start": Annotated[str | None, typer.Option("--from", metavar="DATE", help="The first day.")],
    "end": Annotated[str | None, typer.Option("--to", metavar="DATE", help="The last day.")],
    "by": ByOption,
    "where": WhereOption,
    "sample": SampleOption,
    "level": Annotated[
        _Level | None, typer.Option(case_sensitive=False, help=f"{_LEVELS}  [default: profile]")
    ],
}
_SHARED = _SELECTION | {"format": FormatOption, "output": ChartOrOutputOption, "config": ConfigOption}


def analysis_command(analyse: Callable[..., "Answer"]) -> Callable[..., None]:
    """Makes a command of a function that takes a `Scope` and options of its own. Adds the shared options."""

    @wraps(analyse)
    def command(format: Format | None, output: Path | None, config: Path | None, **options: Any) -> None:
        tune_for_arrays()
        from usage_platform.analysis.scope import Scope

        selection: Any = {name: options.pop(name) for name in _SELECTION}
        answer_and_present(
            lambda history: analyse(Scope(history, selection), **options), format, output, config
        )

    _, *own = inspect.signature(analyse).parameters.values()
    shared = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _SHARED.items()
    )
    signature = inspect.Signature([*own, *shared])
    # typer reads both.
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    del command.__wrapped__
    return command


def answer_and_present(
    analyse: Callable[["History"], "Answer"], format: Format | None, output: Path | None, config: Path | None
) -> None:
    from usage_platform.analysis.history import read_history
    from usage_platform.config.loading import read_config

    settings = read_config(config)
    check_output(output, settings)
    with read_history(settings) as history:
        answer = analyse(history)
    present(answer, format, output)


def present(answer: "Answer", format: Format | None, output: Path | None) -> None:
    """Shows a table for reading, or draws a chart. Every other way gives the frame as it is."""
    if output is not None and format is None and output.suffix.lower() in _CHART_ENDINGS:
        from usage_platform.analysis.charts import Chart

        say(answer.title)
        say(f"Drew the chart in {Chart.of(answer).save(output)}.")
    elif output is None and format in (None, Format.TABLE):
        show(f"{answer.title}\n")
        write_frame(answer.readable(), Format.TABLE)
        say("")
    else:
        say(answer.title)
        write_frame(answer.frame, format, output)
    for line in (*answer.notes, *answer.left_out, *(f"Warning: {warning}" for warning in answer.warnings)):
        say(line)

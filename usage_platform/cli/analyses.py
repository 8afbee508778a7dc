"""What `retention` and `active-users` share: their filters, and how an answer is shown."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from usage_platform.cli.output import Format, write_frame
from usage_platform.cli.terminal import say, show

if TYPE_CHECKING:
    import polars as pl

    from usage_platform.analysis.history import Answer

ByOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Split by a dimension or a condition. May be given several times."),
]
WhereOption = Annotated[
    str | None, typer.Option(metavar="SQL", help="Count only the users that meet this condition.")
]
SampleOption = Annotated[
    str | None, typer.Option(metavar="RANGE", help="Count only these sample_ids, such as 42 or 0-9.")
]
LevelOption = Annotated[
    Literal["client", "profile"] | None,
    typer.Option(
        case_sensitive=False,
        help="Count cookies and devices, or people across them.  [default: analysis.level]",
    ),
]

# A rate's column -> the ends of its interval, and how to write all three.
_INTERVALS = {
    "retention": ("ci_low", "ci_high", "{:.1%}"),
    "difference": ("difference_low", "difference_high", "{:+.1%}"),
    "stratified_difference": ("stratified_low", "stratified_high", "{:+.1%}"),
}
_MARKS = {"true": ", warm-up", "false": ""}


def present(answer: "Answer", format: Format | None, output: Path | None) -> None:
    """A table on the screen is for reading. Every other way gives the frame as it is."""
    if output is None and format in (None, Format.TABLE):
        show(f"{answer.title}\n")
        write_frame(_readable(answer.frame), Format.TABLE)
        say("")
    else:
        say(answer.title)
        write_frame(answer.frame, format, output)
    for line in (*answer.notes, *(f"Warning: {warning}" for warning in answer.warnings)):
        say(line)


def _readable(frame: "pl.DataFrame") -> "pl.DataFrame":
    import polars as pl

    # A dimension may have any name, but holds no floats.
    figures = frame.select(pl.col(pl.Float64)).columns
    if "stickiness" in figures:
        return frame.with_columns(pl.col("stickiness").round(3))
    for name, (low, high, form) in _INTERVALS.items():
        if high in figures:
            cells = [_with_interval(form, *row) for row in frame.select(name, low, high).iter_rows()]
            frame = frame.with_columns(pl.Series(name, cells)).drop(low, high)
    if frame["is_warm_up"].any():
        frame = frame.with_columns(kind=pl.col("kind") + pl.col("is_warm_up").cast(pl.String).replace(_MARKS))
    left_out = ("span", "is_reference", "evidence") if "difference" in figures else ("period",)
    return frame.drop("is_warm_up", *left_out).with_columns(pl.col(pl.Float64).round(2))


def _with_interval(form: str, rate: float | None, low: float | None, high: float | None) -> str:
    if rate is None:
        return ""
    interval = "" if low is None else f" ({form.format(low)} to {form.format(high)})"
    return form.format(rate).rjust(6) + interval

"""The `--format` and `--output` options of the commands whose result is a table."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from usage_platform.cli.terminal import printable, say
from usage_platform.core.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

    from usage_platform.config import Config


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


FormatOption = Annotated[
    Format | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        help="How to write the result.  [default: by the ending of --output, else table]",
    ),
]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the result to this file.")
]


def check_output(output: Path | None, config: "Config", taker: str = "--output") -> None:
    """Refuses, before any work is done, a file that cannot be written or would change the tables."""
    if output is None:
        return
    if output.resolve().is_relative_to(Path(config.store.path).resolve()):
        raise UsageError(f"{output} lies in the store. Give {taker} a file outside {config.store.path}.")
    for source in config.sources:
        if source.path and not source.table and output.resolve().is_relative_to(Path(source.path).resolve()):
            raise UsageError(
                f"the next run would take {output} for hits. Give {taker} a file outside {source.path}."
            )
    if output.is_dir() or not output.parent.is_dir():
        raise UsageError(f"cannot write {output}. Give {taker} a file in a folder that exists.")


def write_frame(
    frame: "pl.DataFrame", format: Format | str | None = None, output: Path | None = None
) -> None:
    """Writes a result to `output`, or else to stdout."""
    from usage_platform.cli import formats

    by_ending = {f".{each}": each for each in Format}
    format = Format(format or by_ending.get(output.suffix.lower() if output else "", Format.TABLE))
    if format is Format.PARQUET and output is None and sys.stdout.isatty():
        raise UsageError("Parquet is not for a terminal. Add --output FILE.")
    as_text = {Format.TABLE: formats.as_table, Format.CSV: formats.as_csv, Format.JSON: formats.as_json}
    chunks = as_text[format](frame) if format in as_text else None
    if output is None:
        if chunks is None:
            sys.stdout.buffer.write(formats.as_parquet(frame))
        else:
            sys.stdout.writelines(map(printable, chunks) if sys.stdout.isatty() else chunks)
        return
    try:
        with output.open("wb") as file:
            if chunks is None:
                file.write(formats.as_parquet(frame))
            else:
                file.writelines(chunk.encode() for chunk in chunks)
    except OSError as error:
        raise UsageError(
            f"cannot write {output}: {error.strerror or error}. Give --output another file."
        ) from None
    say(f"Wrote {frame.height:,} {'row' if frame.height == 1 else 'rows'} to {output}.")

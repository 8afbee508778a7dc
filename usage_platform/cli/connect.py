"""The `connect` command."""

from pathlib import Path
from typing import Annotated

import typer

from usage_platform.cli.output import check_output
from usage_platform.cli.terminal import ConfigOption, open_project, say


def connect(
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="The file to write.")] = Path("usage.duckdb"),
    config: ConfigOption = None,
) -> None:
    """Write a DuckDB file with the tables, views and bits28, for BI tools and notebooks."""
    from usage_platform.analysis.duckdb_file import write_file

    store = open_project(config)
    check_output(file, store.config, "connect")
    write_file(store, file)
    say(f"Wrote {file}. Open it read-only. It reads {store.root} at each query, so it stays current.")

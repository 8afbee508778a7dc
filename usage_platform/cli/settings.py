"""`validate`, `schema` and `--version`: what needs no store."""

from typing import Annotated

import typer

from usage_platform.cli.terminal import ConfigOption, show
from usage_platform.core.errors import UsageError


def validate(config: ConfigOption = None) -> None:
    """Check usage.yaml and the tables that it declares. Reads no hits and no store."""
    from usage_platform.config import load_config
    from usage_platform.tables.catalog import Catalog

    settings = load_config(config)
    if settings.file is None:
        raise UsageError("There is no usage.yaml here. Name one with --config, or write one with `init`.")
    own = Catalog(settings).user_tables
    show(f"{settings.file} is valid." + (f" Its own tables: {', '.join(own)}." if own else ""))


def schema() -> None:
    """Print the JSON Schema of usage.yaml, for editors."""
    import json

    from usage_platform.config.json_schema import json_schema

    show(json.dumps(json_schema(), indent=2))


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        show(f"usage-platform {version('usage-platform')}")
        raise typer.Exit


def options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Takes the options that stand before any command."""

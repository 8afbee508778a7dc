"""`ui`."""

import sys
from typing import Annotated

import typer

from usage_platform.cli.terminal import ConfigOption, say, show


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
    config: ConfigOption = None,
) -> None:
    """Open Dagster's UI, and keep the tables up to date while it runs."""
    from usage_platform.config import load_config
    from usage_platform.orchestration import alerts
    from usage_platform.orchestration.ui import serve

    def on_ready(url: str) -> None:
        show(url)
        sys.stdout.flush()
        say("Dagster is up, and its sensor watches for new hits. Ctrl-C stops it.")

    settings = load_config(config)
    if notice := alerts.missing_token(settings):
        say(notice)
    serve(settings, port, on_ready, say)
    say("Stopped.")

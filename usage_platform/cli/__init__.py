"""The `usage-platform` command.

Command modules import the product inside their functions, so that `--help` loads none of it.
"""

import sys
from importlib import import_module

import typer

from usage_platform.cli import settings
from usage_platform.cli.terminal import say, use_utf8
from usage_platform.cli.tuning import tune_process
from usage_platform.core.errors import UsagePlatformError

# What typer exits with on Ctrl-C.
_INTERRUPTED = 130

# Each command with its module, in the order of `--help`.
_COMMANDS = {
    "demo": "demo",
    "init": "init",
    "validate": "settings",
    "schema": "settings",
    "run": "run",
    "ui": "ui",
    "status": "run",
    "redo": "correct",
    "reset": "correct",
    "withdraw": "correct",
    "forget": "privacy",
    "person": "privacy",
    "verify": "upkeep",
    "migrate": "upkeep",
    "query": "query",
    "connect": "connect",
    "retention": "retention",
    "active-users": "active_users",
    "funnel": "funnel",
    "revenue": "answers",
    "attribution": "answers",
    "experiment": "experiment",
    "pages": "answers",
    "report": "report",
}


def make_app(only: str | None = None) -> typer.Typer:
    """typer takes its time over each command, so the others are left out if `only` names one."""
    made = typer.Typer(
        help="Turns raw analytics hits into sessions, people, active users and retention.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    made.callback()(settings.options)
    for name in [only] if only in _COMMANDS else _COMMANDS:
        command = getattr(import_module(f"{__name__}.{_COMMANDS[name]}"), name.replace("-", "_"))
        # SQL may begin with a `--` comment, which is no option.
        made.command(context_settings={"ignore_unknown_options": name == "query"})(command)
    return made


def main() -> None:
    tune_process()
    use_utf8()
    try:
        make_app(*sys.argv[1:2])()
    except UsagePlatformError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_code)
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            say("Stopped. Nothing is lost, and the next run goes on from here.")
        raise
    except OSError as error:
        say(f"Error: {error}")
        sys.exit(1)

"""The `usage-platform` command.

Command modules import the product inside their functions, so that `--help` loads none of it.
"""

import sys
from collections.abc import Callable

import typer

from usage_platform.cli import (
    active_users,
    answers,
    connect,
    correct,
    demo,
    experiment,
    funnel,
    init,
    privacy,
    query,
    report,
    retention,
    run,
    settings,
    ui,
    upkeep,
)
from usage_platform.cli.terminal import say, use_utf8
from usage_platform.cli.tuning import tune_process
from usage_platform.core.errors import UsagePlatformError

# What typer exits with on Ctrl-C.
_INTERRUPTED = 130

_COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    init.init,
    settings.validate,
    settings.schema,
    run.run,
    ui.ui,
    run.status,
    correct.redo,
    correct.reset,
    correct.withdraw,
    privacy.forget,
    privacy.person,
    upkeep.verify,
    upkeep.migrate,
    query.query,
    connect.connect,
    retention.retention,
    active_users.active_users,
    funnel.funnel,
    answers.revenue,
    answers.attribution,
    experiment.experiment,
    answers.pages,
    report.report,
)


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
    named = [command for command in _COMMANDS if command.__name__.replace("_", "-") == only]
    for command in named or _COMMANDS:
        # SQL may begin with a `--` comment, which is no option.
        made.command(context_settings={"ignore_unknown_options": command is query.query})(command)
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

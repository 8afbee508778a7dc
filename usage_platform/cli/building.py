"""The progress bar and closing summary of every command that builds."""

import sys
from collections.abc import Callable
from datetime import date

import typer
from rich import progress as bars
from rich.console import Console

from usage_platform.cli import summary
from usage_platform.cli.terminal import say, show
from usage_platform.config import Config
from usage_platform.pipeline.notices import Reach, find_notices
from usage_platform.runner import Outcome, Progress
from usage_platform.store import open_store

_LINES_IN_A_LOG = 10


class TerminalProgress(Progress):
    """A bar on a terminal, and a few lines in a log."""

    def __init__(self) -> None:
        columns = (bars.TextColumn("{task.description}"), bars.BarColumn(), bars.MofNCompleteColumn())
        self.bar = bars.Progress(
            *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
        )
        self._done = self._total = 0

    def note(self, text: str) -> None:
        say(text)

    def planned(self, days: int) -> None:
        self._total = days
        self._task = self.bar.add_task("Building", total=days)
        self.bar.start()

    def computed(self, day: date) -> None:
        self._done += 1
        self.bar.update(self._task, advance=1, description=f"Building {day}")
        if self.bar.disable and self._done % max(self._total // _LINES_IN_A_LOG, 1) == 0:
            say(f"Computed {day} ({self._done} of {self._total})")


def build(config: Config, work: Callable[[Progress], Outcome]) -> Outcome:
    progress = TerminalProgress()
    try:
        outcome = work(progress)
    finally:
        if not progress.bar.disable:
            progress.bar.stop()
    for line in summary.of_run(outcome):
        show(line)
    for line in find_notices(open_store(config), outcome.state, outcome.plan, Reach.RUN):
        say(line)
    return outcome


def fail_on_unreadable(outcome: Outcome) -> None:
    problems = outcome.state.problems | outcome.receipt.unreadable
    for problem in problems.values():
        say(f"Error: {problem}")
    if problems:
        raise typer.Exit(1)

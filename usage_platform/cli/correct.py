"""`redo`, `reset` and `withdraw`."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from usage_platform.cli.terminal import ConfigOption, open_project, say, show

if TYPE_CHECKING:
    from usage_platform.store import Store

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def redo(
    date: Annotated[str, typer.Argument(help="A date, or one such as 'today -7 days'.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what each filter would trash.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Rebuild from a day on, with today's settings and any late hits."""
    from usage_platform.core.dates import resolve_day
    from usage_platform.deliveries import corrections

    store = open_project(config)
    since = resolve_day(date, store.config.timezone)
    if dry_run:
        trashed, hits = corrections.preview_trash(store, since)
        show(f"Of {hits:,} hits from {since} on, a redo would trash {trashed.total():,}:")
        for reason, number in trashed.items():
            show(f"{number:>12,} {reason}")
    else:
        correct(store, lambda: corrections.redo(store, since, say))


def reset(yes: YesOption = False, config: ConfigOption = None) -> None:
    """Drop every derived table and rebuild all from the archive."""
    from usage_platform.core.days import describe_days
    from usage_platform.deliveries import corrections

    store = open_project(config)
    state = store.state.read()
    days = sorted(state.days.keys() - set(state.expired_days))
    stays = f"The archive stays{', and so do the expired days' if state.expired_days else ''}."
    confirm(f"This drops every table ({describe_days(days) if days else 'no days'}). {stays}", yes)
    correct(store, lambda: corrections.reset(store, say))


def withdraw(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="A delivery's file, name or id.")],
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    """Take a delivery out again and rebuild its days."""
    from usage_platform.deliveries import corrections

    store = open_project(config)
    found = corrections.find_deliveries(store.config, store.state.read(), files)
    listed = "".join(f"\n  {corrections.describe_delivery(*each)}" for each in found.items())
    if store.state.read().expired_days:
        listed += (
            "\nExpired days are final, so their tables go on counting any rows that were built into them."
        )
    confirm(f"This removes from the archive and every table:{listed}", yes)
    correct(store, lambda: corrections.withdraw(store, found, say))


def confirm(what: str, yes: bool) -> None:
    """Says what will happen, and exits unless the user agrees."""
    say(what)
    if not yes:
        print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("Nothing was changed. Answer y, or give --yes.")
            raise typer.Exit(1)


def correct(store: "Store", change: Callable[[], None]) -> None:
    """Makes a change, and then builds the days that it has made stale."""
    from usage_platform.cli import building
    from usage_platform.runner import catch_up

    change()
    building.build(store.config, lambda progress: catch_up(store, progress))

"""`redo`, `reset`, `withdraw` and `forget`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from usage_platform.cli.terminal import ConfigOption, say, show
from usage_platform.core.errors import UsageError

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

    store = _open(config)
    since = resolve_day(date, store.config.timezone)
    if dry_run:
        trashed, hits = corrections.preview_trash(store, since)
        show(f"Of {hits:,} hits from {since} on, a redo would trash {trashed.total():,}:")
        for reason, number in trashed.items():
            show(f"{number:>12,} {reason}")
    else:
        _correct(store, lambda: corrections.redo(store, since, say))


def reset(yes: YesOption = False, config: ConfigOption = None) -> None:
    """Drop every derived table and rebuild all from the archive."""
    from usage_platform.core.days import describe_days
    from usage_platform.deliveries import corrections

    store = _open(config)
    days = sorted(store.state.read().days)
    _confirm(
        f"This drops every table ({describe_days(days) if days else 'no days'}). The archive stays.", yes
    )
    _correct(store, lambda: corrections.reset(store, say))


def withdraw(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="A delivery's file, name or id.")],
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    """Take a delivery out again and rebuild its days."""
    from usage_platform.deliveries import corrections

    store = _open(config)
    found = corrections.find_deliveries(store.config, store.state.read(), files)
    listed = "".join(f"\n  {corrections.describe_delivery(*each)}" for each in found.items())
    _confirm(f"This removes from the archive and every table:{listed}", yes)
    _correct(store, lambda: corrections.withdraw(store, found, say))


def forget(
    clients: Annotated[list[str] | None, typer.Option("--client", metavar="ID", help="A client_id.")] = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="KEY=VALUE", help="One of a hit's ids.")
    ] = None,
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    """Erase a person from the archive and every table, for good."""
    from usage_platform.cli.summary import count
    from usage_platform.deliveries import forgetting

    if not clients and not ids:
        raise UsageError("Whom? Give --client ID or --id KEY=VALUE.")
    pairs = [forgetting.parse_id(each) for each in ids or ()]
    store = _open(config)
    person = forgetting.find_person(store, clients or (), pairs)
    listed = [*(f"client_id {client}" for client in person.clients), *(f"{k}={v}" for k, v in person.ids)]
    what = f"This erases {count(person.hits, 'hit')}, and drops any that come later, of:"
    _confirm("\n  ".join([what, *listed]), yes)
    _correct(store, lambda: forgetting.forget(store, person, say))
    say("The files that were delivered are yours, and were not touched.")


def _open(config: Path | None) -> "Store":
    from usage_platform.config import load_config
    from usage_platform.store import open_store

    return open_store(load_config(config))


def _confirm(what: str, yes: bool) -> None:
    say(what)
    if not yes:
        print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("Nothing was changed. Answer y, or give --yes.")
            raise typer.Exit(1)


def _correct(store: "Store", change: Callable[[], None]) -> None:
    from usage_platform.cli import building
    from usage_platform.runner import catch_up

    change()
    building.build(store.config, lambda progress: catch_up(store, progress))

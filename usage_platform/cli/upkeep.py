"""`verify` and `migrate`."""

from pathlib import Path
from typing import Annotated

import typer

from usage_platform.cli.correct import correct
from usage_platform.cli.terminal import ConfigOption, open_project, say, show


def verify(
    repair: Annotated[bool, typer.Option("--repair", help="Mend what is found.")] = False,
    config: ConfigOption = None,
) -> None:
    """Check that every file of the archive and the tables is there, readable and whole."""
    from usage_platform.deliveries import verification
    from usage_platform.pipeline.notices import command

    store = open_project(config)
    if repair:
        from usage_platform.deliveries.repair import repair as mend

        correct(store, lambda: show("\n".join(mend(store, say)) or "The state fits the archive."))
    elif faults := verification.verify(store, say):
        show("\n".join(faults))
        say(f"To mend the store: {command(store.config, 'verify --repair')}")
        raise typer.Exit(1)
    else:
        show("The store is sound.")


def migrate(
    to: Annotated[Path, typer.Option("--to", metavar="FILE", help="The settings of the new, empty store.")],
    config: ConfigOption = None,
) -> None:
    """Copy the store into another one, local or in BigQuery, and verify the copy."""
    from usage_platform.cli import summary
    from usage_platform.deliveries import moving
    from usage_platform.pipeline.plan import make_plan

    old, new = open_project(config), open_project(to)
    state = moving.migrate(old, new, say)
    plan = make_plan(new, state)
    show("\n".join([*summary.of_days(plan), *summary.of_rows(state, plan)]))
    say(f"The copy is sound. Use {to} from now on: no later `forget` reaches the old store.")

"""`init`: from files of hits to a first `usage.yaml`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from usage_platform.cli.terminal import ConfigOption, say, show
from usage_platform.core.errors import InputError, UsageError


def init(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="Files, folders or globs of hits.  [default: ./inbox]"),
    ] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Of text files, such as cp1252.")] = "utf-8",
    config: ConfigOption = None,
) -> None:
    """Look at files of hits and write a usage.yaml for them."""
    from usage_platform.config.loading import DEFAULT_FILE, parse_config
    from usage_platform.sources import find_files
    from usage_platform.sources.proposal import settings as starter

    target = config or Path(DEFAULT_FILE)
    if os.path.lexists(target):
        raise UsageError(
            f"{target} exists, and init overwrites nothing. Move it, or name a new file with --config."
        )
    project = target.absolute().parent
    encoding = parse_config({"source": {"path": ".", "encoding": encoding}}, project).sources[0].encoding
    inbox = project / "inbox"
    sources = starter.look_at(files or ([str(inbox)] if find_files(str(inbox)) else []), encoding, project)
    try:
        with target.open("x", encoding="utf-8") as stream:
            stream.write(starter.settings_text(sources))
        if not sources:
            inbox.mkdir(exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another place with --config."
        ) from None

    for found in sources:
        show(starter.account(found) + "\n")
    for found in sources:
        if found.proposal.problem:
            raise InputError(
                f"Wrote {target}, but it needs your hand. In {found.path}, {found.proposal.problem}"
            )
    first = "Check it" if sources else f"Put files of hits into {inbox.name}/"
    say(f"Wrote {target}. {first}, then: usage-platform run" + (f" --config {target}" if config else ""))

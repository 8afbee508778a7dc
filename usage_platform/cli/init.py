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
    from usage_platform.cli import preview
    from usage_platform.config.loading import DEFAULT_FILE, load_config, parse_config
    from usage_platform.sources import find_files
    from usage_platform.sources.proposal.sampling import samples_by_path
    from usage_platform.sources.proposal.settings import settings_text
    from usage_platform.sources.proposal.source import propose

    target = config or Path(DEFAULT_FILE)
    if os.path.lexists(target):
        raise UsageError(
            f"{target} exists, and init overwrites nothing. Move it, or name a new file with --config."
        )
    project = target.absolute().parent
    encoding = parse_config({"source": {"path": ".", "encoding": encoding}}, project).sources[0].encoding
    inbox = project / "inbox"
    samples = samples_by_path(files or ([str(inbox)] if find_files(str(inbox)) else []), encoding, project)
    sources = [propose(path, found, encoding) for path, found in samples.items()]
    text = settings_text(sources, _may_be_dimension)
    try:
        with target.open("x", encoding="utf-8") as stream:
            stream.write(text)
        if not sources:
            inbox.mkdir(exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another place with --config."
        ) from None

    for found in sources:
        show(preview.fields_text(found) + "\n")
    for found in sources:
        if found.problem:
            raise InputError(f"Wrote {target}, but it needs your hand. In {found.path}, {found.problem}")
    if any(found.hits.height for found in sources):
        show(preview.outcome_text(sources, load_config(target)) + "\n")
    first = "Check it" if sources else f"Put files of hits into {inbox.name}/"
    say(f"Wrote {target}. {first}, then: usage-platform run" + (f" --config {target}" if config else ""))


def _may_be_dimension(field: str) -> bool:
    """The tables have columns of their own, whose names no dimension can take."""
    from usage_platform.config.loading import parse_config
    from usage_platform.tables.catalog import Catalog

    try:
        Catalog(parse_config({"clients": {"dimensions": [field]}}, Path()))
    except UsageError:
        return False
    return True

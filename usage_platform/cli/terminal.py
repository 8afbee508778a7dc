"""What all commands share: the `--config` option, and output in which users' text stays text."""

import io
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from usage_platform.store import Store

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        envvar="USAGE_PLATFORM_CONFIG",
        help="The settings to use.  [default: ./usage.yaml]",
    ),
]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def open_project(config: Path | None) -> "Store":
    """The store of the settings that `--config` names."""
    from usage_platform.config import load_config
    from usage_platform.store import open_store

    return open_store(load_config(config))


def use_utf8() -> None:
    """Makes the output UTF-8 whatever the locale, in which an accent may not exist."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def printable(text: str) -> str:
    """Spells out the characters that a terminal would act on."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def show(text: str = "") -> None:
    """Prints a result."""
    print(printable(text))


def say(text: str) -> None:
    """Prints anything that is not a result."""
    print(printable(text), file=sys.stderr)

"""Follows a page of the manual as a reader would, in the current folder and in this process."""

import io
import re
import shlex
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import duckdb
import pytest
import yaml

from usage_platform.cli import main

DOCS = Path(__file__).parents[1] / "docs"


def follow(page, folder):
    """Carries out each block of code in the page's text.

    Settings and CSV go to the file whose name ends the sentence before them. SQL runs on the file of
    `connect`. Each line of a `text` block must be one that the last command printed.
    """
    printed = ""
    with chdir(folder), mock.patch.dict("os.environ") as variables:
        for name in ("DAGSTER_HOME", "USAGE_PLATFORM_CONFIG"):
            variables.pop(name, None)
        for file, language, code in re.findall(r"(?s)(?:`([^`\s]+)`:\n\n)?```(\w+)\n(.*?)```", page):
            match language:
                case "sh":
                    *_, printed = map(_run, _commands(code))
                case "text":
                    assert not _lines(code) - _lines(printed), f"The command prints:\n{printed}"
                case "python":
                    exec(code, {})
                case "sql":
                    with duckdb.connect("usage.duckdb", read_only=True) as connection:
                        assert connection.sql(code).fetchall(), code
                case "csv":
                    Path(file).parent.mkdir(exist_ok=True)
                    Path(file).write_text(code)
                case "yaml":
                    settings = _merged(yaml.safe_load(Path(file).read_text()), yaml.safe_load(code))
                    Path(file).write_text(yaml.safe_dump(settings))
                case _:
                    pytest.fail(f"Cannot follow a block of {language}.")


def _commands(code):
    """Each command's words. An indented line goes on with the one before."""
    return [shlex.split(command, comments=True) for command in re.split(r"\n(?=\S)", code)]


def _run(words):
    """What the command prints. Any question is answered with yes."""
    if words[0] != "usage-platform":
        return subprocess.check_output(words, text=True)
    printed = io.StringIO()
    with (
        mock.patch("sys.argv", words),
        mock.patch("sys.stdin", io.StringIO("y\n")),
        redirect_stdout(printed),
        redirect_stderr(printed),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    assert not stop.value.code, f"{shlex.join(words)}\n{printed.getvalue()}"
    return printed.getvalue()


def _lines(text):
    return {tuple(line.split()) for line in text.splitlines()} - {()}


def _merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new

"""Dagster's home, where it keeps run history: `$DAGSTER_HOME`, or else `.dagster` in the project."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from usage_platform.config import Config

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
"""
# Release 0.1.0 added this. It still works, but makes every process start more slowly.
_FORMER_EVENT_LOG = """\
event_log_storage:
  module: usage_platform.resources.event_log
  class: EventLog
  config:
    home:
      env: DAGSTER_HOME
"""


@contextmanager
def dagster_home(config: Config) -> Iterator[Path]:
    """Yields the home, by a link if need be: Dagster puts its path into SQLite URLs without escaping it."""
    home = _make_home(config).absolute()
    if not {"?", "%"} & set(str(home)):
        yield home
        return
    with TemporaryDirectory(prefix="usage-platform-") as folder:
        (link := Path(folder, "home")).symlink_to(home)
        yield link


def _make_home(config: Config) -> Path:
    if own := os.environ.get("DAGSTER_HOME"):
        return Path(own)
    home = config.directory / ".dagster"
    file = home / "dagster.yaml"
    if not file.exists() or file.read_text() == _SETTINGS + _FORMER_EVENT_LOG:
        home.mkdir(exist_ok=True)
        draft = home / f"dagster.{os.getpid()}.new"
        draft.write_text(_SETTINGS)
        draft.replace(file)
    return home

"""Dagster's home, where it keeps run history: `$DAGSTER_HOME`, or else `.dagster` in the project."""

import os
from pathlib import Path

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


def dagster_home(config: Config) -> Path:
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

"""Dagster's home, where it keeps run history: `$DAGSTER_HOME`, or else `.dagster` in the project."""

import os
from pathlib import Path

from usage_platform.config import Config

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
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
    if not (home / "dagster.yaml").exists():
        home.mkdir(exist_ok=True)
        draft = home / f"dagster.{os.getpid()}.new"
        draft.write_text(_SETTINGS)
        draft.replace(home / "dagster.yaml")
    return home

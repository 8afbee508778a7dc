"""The Dagster runs of `usage-platform run`."""

import re
import signal
from pathlib import Path

import dagster as dg
import pytest

from tests.orchestration.support import key_of, latest_check, rows_of
from tests.support import hit
from usage_platform import runner
from usage_platform.orchestration.launch import open_instance
from usage_platform.resources import event_log

ROOT = Path(__file__).parents[2]
RELEASED_SETTINGS = """\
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


def test_ctrl_c_during_a_build_is_a_keyboard_interrupt(project, slack):
    class Impatient(runner.Progress):
        def computed(self, day):
            signal.raise_signal(signal.SIGINT)

    project.deliver(hit("a", 1), hit("a", 2))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            runner.run(project.config, progress=Impatient())
    finally:
        signal.signal(signal.SIGINT, before)
    assert slack.messages == []
    assert len(runner.run(project.config).built) == 2


def test_a_home_of_the_release_keeps_its_history(project, monkeypatch):
    home = project.folder / ".dagster"
    home.mkdir()
    (home / "dagster.yaml").write_text(RELEASED_SETTINGS)
    with monkeypatch.context() as patch:
        patch.setenv("DAGSTER_HOME", str(home))
        project.deliver(hit("a", 1))
        runner.run(project.config)
    assert "EventLog" in (home / "dagster.yaml").read_text()

    file = project.deliver(hit("a", 2))
    runner.run(project.config)
    assert "EventLog" not in (home / "dagster.yaml").read_text()
    with open_instance(project.config) as instance:
        assert instance.get_materialized_partitions(dg.AssetKey("hits")) == {key_of(1), key_of(2)}
        intake = instance.get_latest_materialization_event(dg.AssetKey("intake"))
        assert intake.run_id == instance.get_runs()[0].run_id
        shown = intake.asset_materialization.metadata
        assert (shown["deliveries"].value, shown["deliveries in the store"].value) == (1, 2)
        assert rows_of(shown["latest deliveries"])[0]["name"] == f"inbox/{file.name}"
        assert latest_check(instance, "intake", "files_are_readable").passed


def test_no_private_or_undeclared_module_of_dagster_is_used():
    private = re.compile(r"dagster\w*\._|dagster_shared|\bdg\._")
    files = [
        file for folder in ("assets", "resources", "usage_platform") for file in (ROOT / folder).rglob("*.py")
    ]
    assert files
    assert [file.name for file in files if private.search(file.read_text())] == []


def test_an_event_log_without_the_expected_methods_is_left_as_it_is(project, monkeypatch):
    monkeypatch.setattr(event_log, "_METHODS", (*event_log._METHODS, "renamed_by_dagster"))
    monkeypatch.setattr(event_log, "_engine", None)
    project.deliver(hit("a"))
    runner.run(project.config)
    with open_instance(project.config) as instance:
        assert len(instance.get_materialized_partitions(dg.AssetKey("hits"))) == 1

import signal

import pytest

from tests.orchestration.support import settle
from tests.support import Project, hit
from tests.ui.support import eventually, running_ui
from usage_platform.orchestration.launch import open_instance

pytestmark = pytest.mark.browser


def test_sigterm_stops_a_run_too(tmp_path, monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    project = Project(tmp_path)
    settle(project.deliver(hit("a", 1), hit("a", 150)))
    with running_ui(project) as ui:
        eventually(lambda: any(run["status"] == "STARTED" for run in ui.runs()), "a run to start")
        assert ui.stop(signal.SIGTERM) == ["Stopped."]
    with open_instance(project.config) as instance:
        assert [run.is_finished for run in instance.get_runs()] == [True]

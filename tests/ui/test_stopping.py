import signal

import psutil
import pytest

from tests.orchestration.support import settle
from tests.support import Project, hit
from tests.ui.support import DEADLINE_SECONDS, eventually, is_alive, running_ui
from usage_platform.orchestration.launch import open_instance

pytestmark = pytest.mark.browser


def stop(ui, number):
    started = ui.descendants()
    assert len(started) >= 3
    ui.process.send_signal(number)
    assert ui.process.wait(DEADLINE_SECONDS) == 0
    assert [process for process in started if is_alive(process)] == []
    assert ui.process.stderr.read().splitlines()[1:] == ["Stopped."]


def test_it_listens_on_loopback_only_and_stops_on_ctrl_c(tmp_path):
    with running_ui(Project(tmp_path)) as ui:
        connections = [each for process in ui.descendants() for each in process.net_connections()]
        assert {each.laddr for each in connections if each.status == psutil.CONN_LISTEN} == {
            ("127.0.0.1", ui.port)
        }
        stop(ui, signal.SIGINT)


def test_sigterm_stops_a_run_too(tmp_path, monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    project = Project(tmp_path)
    settle(project.deliver(hit("a", 1), hit("a", 150)))
    with running_ui(project) as ui:
        eventually(lambda: any(run["status"] == "STARTED" for run in ui.runs()), "a run to start")
        stop(ui, signal.SIGTERM)
    with open_instance(project.config) as instance:
        assert [run.is_finished for run in instance.get_runs()] == [True]

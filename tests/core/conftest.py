import io
import sys
from dataclasses import dataclass

import pytest

from tests.support import Project
from usage_platform.cli import main


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def real_cli(project, monkeypatch, capsys):
    """Calls the command in this process, from the project's folder."""
    monkeypatch.chdir(project.folder)
    for name in ("DAGSTER_HOME", "USAGE_PLATFORM_CONFIG"):
        monkeypatch.delenv(name, raising=False)

    def call(*words, answer=""):
        monkeypatch.setattr(sys, "argv", ["usage-platform", *map(str, words)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def cli(real_cli, project, monkeypatch):
    """The same, but days are built without Dagster, which takes a second or two a run."""
    from usage_platform import runner

    catch_up = runner.catch_up

    def build_first(store, *rest):
        before = store.state.read()
        while project.plan().has_work:
            project.build()
        outcome = catch_up(store, *rest)
        outcome.built.extend(day for day, new in outcome.state.days.items() if new != before.days.get(day))
        return outcome

    monkeypatch.setattr(runner, "catch_up", build_first)
    return real_cli

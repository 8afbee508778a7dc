"""Dagster's own command lines, as processes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from tests.orchestration.support import EXAMPLE, key_of
from tests.support import Project, assert_same_tables, hit
from usage_platform.deliveries.intake import take_in
from usage_platform.orchestration.launch import open_instance

pytestmark = pytest.mark.slow

HITS = [hit("a", 1, "23:50"), hit("a", 2, "00:05"), hit("b", 3), hit("b", 4)]


def start(project, program, *words, target=("-m", "usage_platform.definitions")):
    return subprocess.Popen(
        [Path(sys.executable).with_name(program), *words, *target],
        cwd=project.folder,
        env=os.environ | {"DAGSTER_HOME": str(project.folder / ".dagster")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_two_launches_at_once_give_the_clean_tables(project, tmp_path):
    project.configure(load={"table_id_longterm": "old_hits"})
    project.deliver(*HITS)
    take_in(project.store, print)
    with open_instance(project.config) as instance:
        launches = [
            start(
                project, "dagster", "asset", "materialize", "--select", "sessions", "--partition", key_of(3)
            ),
            start(
                project, "dg", "launch", "--assets", "*", "--partition-range", f"{key_of(2)}...{key_of(4)}"
            ),
        ]
        outputs = [launch.communicate()[0] for launch in launches]
        assert [launch.returncode for launch in launches] == [0, 0], outputs
        assert [run.is_success for run in instance.get_runs()] == [True, True]
    # Dagster warns of its own older command, and of its own reading of `*`.
    warnings = [line for output in outputs for line in output.splitlines() if "Warning" in line]
    assert [
        line for line in warnings if not re.search("materialize_command|antlr_asset_selection", line)
    ] == []
    clean = Project(tmp_path / "clean")
    clean.run(*HITS)
    assert_same_tables(project, clean)


def test_the_example_runs_our_asset_and_its_own_in_one_launch(project):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    project.deliver(*HITS)
    take_in(project.store, print)
    words = ["launch", "--assets", "usage_platform/sessions,sessions_by_channel", "--partition", key_of(3)]
    with open_instance(project.config) as instance:
        launch = start(project, "dg", *words, target=("-f", "definitions.py"))
        output = launch.communicate()[0]
        assert launch.returncode == 0, output
        assert instance.get_materialized_partitions(dg.AssetKey("sessions_by_channel")) == {key_of(3)}

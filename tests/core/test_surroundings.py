"""Mistyped paths, odd names, a poor locale and Ctrl-C."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.core.checks import rows
from tests.support import Project, hit

COMMAND = [sys.executable, "-m", "usage_platform"]


@pytest.mark.parametrize("path", ["inbx", "inbox/hit.csv", "inbx/*.ndjson", "inbox/*.ndjsn"])
def test_a_mistyped_source_path_is_an_error(project, cli, path):
    project.run(hit("a"))
    project.configure(source={"path": path})
    result = cli("run")
    assert (result.code, path in result.err, result.out) == (2, True, "")


@pytest.mark.parametrize("path", ["inbox", "inbox/001.ndjson", "inbox/*.ndjson"])
def test_a_source_that_has_delivered_may_be_gone(project, cli, path):
    project.configure(source={"path": path})
    project.run(hit("a"))
    (project.folder / "inbox").rename(project.folder / "done")
    assert cli("run").code == 0


def test_a_glob_may_wait_in_an_empty_folder(project, cli):
    project.configure(source={"path": "inbox/*.csv"})
    assert cli("run").code == 0


def test_a_file_whose_name_is_not_utf8_is_taken_in_once_and_can_be_withdrawn(project, cli):
    inbox = project.folder / "inbox"
    odd = project.deliver(hit("a")).rename(inbox / os.fsdecode(b"caf\xe9.ndjson"))
    project.deliver(hit("b"))
    assert (cli("run").code, "Took in" in cli("run").out) == (0, False)
    assert "inbox/caf\\xe9.ndjson" in cli("status", "--deliveries").out
    assert (cli("withdraw", odd, "--yes").code, rows(project, "hits", "client_id")) == (0, ["b"])
    (bad := inbox / os.fsdecode(b"b\xe4d.csv")).write_text("when,who\n1,2\n")
    assert [cli(word).code for word in ("run", "run")] == [1, 1]
    assert "b\\xe4d.csv" in cli("status").out
    bad.unlink()
    assert cli("run").code == 0


@pytest.mark.slow
def test_a_folder_with_an_odd_name_builds_in_an_ascii_locale_and_writes_nothing_outside(tmp_path):
    project = Project(tmp_path / "what? a%20b #1")
    project.deliver(hit("zoé")).rename(project.folder / "inbox" / "é.ndjson")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    variables = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"} | ascii_only

    def call(*words):
        return subprocess.run(
            [*COMMAND, *words], cwd=project.folder, env=variables, capture_output=True, check=True
        )

    call("run")
    assert (
        call("query", "SELECT client_id FROM hits", "--format", "csv").stdout.decode() == "client_id\nzoé\n"
    )
    assert "inbox/é.ndjson" in call("status", "--deliveries").stdout.decode()
    assert list(tmp_path.iterdir()) == [project.folder]


@pytest.mark.slow
def test_ctrl_c_in_a_build_says_so_and_the_next_run_finishes(project):
    project.deliver(*(hit("a", number) for number in range(1, 150)))
    with subprocess.Popen(
        [*COMMAND, "run"],
        cwd=project.folder,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stderr.readline().startswith("Computed")
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert (process.returncode, "Stopped" in said, "Dagster" in said, "Traceback" in said) == (
        130,
        True,
        False,
        False,
    )
    project.run()
    assert len(project.plan().fresh) == 149


@pytest.mark.parametrize("word", ["status", "run"])
def test_a_command_with_nothing_to_build_loads_no_slow_library(project, word):
    project.run(hit("a"))
    command = [sys.executable, "-X", "importtime", "-m", "usage_platform", word]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert loaded & {"dagster", "duckdb", "pandera", "polars", "pyarrow"} == {"polars"}


@pytest.mark.parametrize(
    "setup", ["", "import usage_platform.cli as c; c.tune_process()"], ids=["python", "cli"]
)
def test_loading_numpy_beside_a_reading_thread_leaves_the_environment_alone(setup):
    # A thread of polars that reads a variable while another is set may crash the process.
    watch = "sys.addaudithook(lambda event, values: event in ('os.putenv', 'os.unsetenv') and print(values))"
    lines = [setup, "import sys, usage_platform.analysis.overlap", watch, "import numpy", "print('loaded')"]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}
    shown = subprocess.check_output([sys.executable, "-c", "\n".join(lines)], env=variables, text=True)
    assert shown == "loaded\n"


@pytest.mark.parametrize(("given", "expected"), [(None, "10000"), ("dirty_decay_ms:7", "7")])
def test_a_parent_that_has_imported_polars_does_not_undo_the_allocators_tuning(given, expected):
    command = "import os, usage_platform.cli as c; c.tune_process(); import polars; print(os.environ)"
    parent = f"import polars, subprocess, sys; subprocess.run([sys.executable, '-c', {command!r}])"
    variables = {name: value for name, value in os.environ.items() if name != "_RJEM_MALLOC_CONF"}
    variables |= {"_RJEM_MALLOC_CONF": given} if given else {}
    shown = subprocess.check_output([sys.executable, "-c", parent], env=variables, text=True)
    assert re.findall(r"dirty_decay_ms:(\d+)", shown)[-1] == expected

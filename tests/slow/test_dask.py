"""A Dask scheduler and two worker processes, all on loopback, give the local engine's tables."""

import json
import random
import subprocess
import time

import psutil
import pytest
from distributed import Client

from tests.core.checks import assert_like_reference
from tests.core.scenarios import draw_hits, draw_settings
from tests.core.test_user_tables import EXAMPLE, assert_follow_from_their_parents
from tests.slow.test_real_runs import finish
from tests.support import Project, assert_same_tables

pytestmark = pytest.mark.slow
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def wait_until(has_happened, pause=0.002):
    deadline = time.monotonic() + 180
    while not has_happened():
        assert time.monotonic() < deadline
        time.sleep(pause)


def listening(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return {link.laddr.ip for each in family for link in each.net_connections() if link.status == "LISTEN"}


@pytest.fixture
def cluster(tmp_path, start):
    """The scheduler's address, and the workers."""
    file = tmp_path / "scheduler.json"
    scheduler = start("dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file, **QUIET)
    wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"), pause=0.1)
    address = json.loads(file.read_text())["address"]
    options = ["--no-nanny", "--nthreads", 1, "--local-directory", tmp_path]
    workers = [start("dask", "worker", address, *LOOPBACK, *options, **QUIET) for _ in range(2)]
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=180)
    assert set().union(*map(listening, [scheduler, *workers])) == {"127.0.0.1"}
    return address, workers


def scenario(folder, days):
    """Settings, hits in order of time, and the project that the local engine makes of them."""
    rng = random.Random(7)
    settings, rules = draw_settings(rng)
    hits = sorted(draw_hits(rng, rules, days), key=lambda hit: hit["tstamp"])
    local = Project(folder / "local", **settings)
    local.run(*hits)
    return settings, rules, hits, local


def test_shards_change_between_days_and_a_worker_is_killed(tmp_path, start, cluster):
    address, workers = cluster
    settings, rules, hits, local = scenario(tmp_path, 16)
    project, days = Project(tmp_path / "dask"), local.plan().days
    project.deliver(*hits)

    def run_until(end, shards):
        engine = {"type": "dask", "address": address, "shards": shards}
        project.configure(**settings, engine=engine, task={"end_date": str(end)})
        return start("usage_platform", "run", cwd=project.folder)

    assert finish(run_until(days[6], shards=3))[0] == 0
    run = run_until("today", shards=4)
    # A shard stages its hits early on, so both workers are in the middle of a task.
    wait_until(lambda: run.poll() is not None or any(project.folder.glob(f"*/staging/*/hits/{days[9]}/*")))
    assert run.poll() is None, finish(run)
    workers[0].kill()
    code, errors = finish(run)
    assert code == 0, errors

    assert [len(project.store.tables.files("sessions")[days[n]]) for n in (4, 5, 6)] == [3, 4, 4]
    assert_same_tables(project, local)
    assert_like_reference(project, [hits], rules)


def test_without_an_address_a_cluster_is_started_on_loopback(tmp_path, start):
    settings, _, hits, local = scenario(tmp_path, 3)
    project = Project(
        tmp_path / "dask", **settings, tables=[str(EXAMPLE)], engine={"type": "dask", "shards": 2}
    )
    project.deliver(*hits)
    run = start("usage_platform", "run", cwd=project.folder)
    wait_until(lambda: run.poll() is not None or any(project.folder.glob("*/staging/*/hits/*")))
    assert listening(run) == {"127.0.0.1"}
    code, errors = finish(run)
    assert code == 0, errors
    assert_same_tables(project, local)
    assert_follow_from_their_parents(project)

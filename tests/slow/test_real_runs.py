"""Real `usage-platform run` processes that are killed, run out of disk, or meet each other.

USAGE_PLATFORM_KILLS sets how many runs are killed.
"""

import os
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest

from tests.core.checks import day
from tests.core.failures import assert_mended, assert_whole_days, copy_of, in_view
from tests.support import Project, hit

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("USAGE_PLATFORM_KILLS", "6"))
SETTINGS = {"load": {"stitching": [{"key": "email"}], "ids": ["email"]}}


def visits(rng, days, count, padding=4):
    return [
        hit(
            f"c{rng.randrange(40)}",
            rng.choice(days),
            f"{rng.choice([0, 12, 23])}:{rng.randrange(60)}",
            ids__email=f"e{rng.randrange(400)}",
            page__url__raw=rng.randbytes(padding).hex(),
        )
        for _ in range(count)
    ]


def with_work_waiting(folder, padding=4):
    """Three built days, and files with late hits and three more days; the tables before and after them."""
    rng = random.Random(1)
    project = Project(folder / "project", **SETTINGS)
    project.run(*visits(rng, [1, 2, 3], 60), {"client_id": "undated"})
    for days in ([2, 4], [5, 6]):
        project.deliver(*visits(rng, days, 100, padding), {"client_id": f"undated{days}"})
    clean = copy_of(project, folder / "clean")
    clean.run()
    return project, in_view(project), in_view(clean)


def finish(process):
    _, errors = process.communicate(timeout=300)
    has_traceback = "Traceback" in errors
    assert not has_traceback, errors[-3000:]
    return process.returncode, errors


def kill_once(process, has_happened, delay):
    """Whether the run was still going."""
    while process.poll() is None and not has_happened():
        time.sleep(0.0005)
    time.sleep(delay)
    process.kill()
    code, errors = finish(process)
    assert code in (0, -signal.SIGKILL), errors
    return code != 0


def test_a_run_killed_while_it_writes(tmp_path, start):
    original, before, after = with_work_waiting(tmp_path)
    project, rng, hit_in_time = copy_of(original, tmp_path / "killed"), random.Random(2), 0
    warehouse = project.folder / "warehouse"
    while hit_in_time < KILLS:
        # Dagster's home stays, so each run also starts from the history that the last kill left.
        shutil.rmtree(warehouse)
        shutil.copytree(original.folder / "warehouse", warehouse)
        project.configure(**SETTINGS, engine={"shards": rng.choice([1, 2])})
        table, number = rng.choice(project.store.tables.stored).removesuffix("_all"), rng.randint(4, 6)
        published = (f"{table}/{day(number)}", 1)
        pattern, count = rng.choice(
            [("archive/*", 2), (f"staging/*/hits/{day(number)}", 1), *[published] * 3]
        )
        is_due = lambda: len(list(warehouse.glob(pattern))) >= count  # noqa: B023, E731
        run = start("usage_platform", "run", cwd=project.folder)
        hit_in_time += kill_once(run, is_due, delay=rng.random() ** 3 / 20)
        assert_whole_days(project, before, after)
        if hit_in_time < KILLS:
            project.run()
        else:
            assert finish(start("usage_platform", "run", cwd=project.folder))[0] == 0
        assert_mended(project, after)


@pytest.mark.parametrize("database", ["history/runs.db", "history/runs/index.db", "schedules/schedules.db"])
def test_a_first_run_killed_while_dagster_makes_its_home(tmp_path, start, database):
    project, _, after = with_work_waiting(tmp_path)
    file = project.folder / ".dagster" / database
    is_begun = lambda: file.exists() and file.stat().st_size > 0  # noqa: E731
    assert kill_once(start("usage_platform", "run", cwd=project.folder), is_begun, delay=0.01)
    code, errors = finish(start("usage_platform", "run", cwd=project.folder))
    assert code == 0, errors
    assert_mended(project, after)


def test_two_runs_started_together(tmp_path, start):
    project, _, after = with_work_waiting(tmp_path)
    runs = [start("usage_platform", "run", cwd=project.folder) for _ in range(2)]
    for run in runs:
        code, errors = finish(run)
        assert code == 0, errors
    assert_mended(project, after)


@pytest.fixture
def small_disk(tmp_path):
    """An empty folder on a disk of its own, if this user may mount one."""
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]
    is_mounted = shutil.which("mount") and subprocess.run(mount, capture_output=True).returncode == 0
    yield folder
    if is_mounted:
        subprocess.run(["umount", folder], check=True)


# The room runs out at once, during intake, in Dagster's run history, and while days are staged.
@pytest.mark.parametrize(
    ("room", "holds_history"), [(0, True), (250_000, True), (2_000_000, True), (2_000_000, False)]
)
def test_a_full_disk(tmp_path, start, small_disk, room, holds_history):
    original, before, after = with_work_waiting(tmp_path, padding=4000)
    project, filler = copy_of(original, small_disk / "project"), small_disk / "filler"
    if not holds_history:
        (tmp_path / "history").mkdir()
        (project.folder / ".dagster").symlink_to(tmp_path / "history")
    limit = None
    if small_disk.is_mount():
        filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
    else:
        limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room // 8, room // 8))  # noqa: E731
    code, errors = finish(start("usage_platform", "run", cwd=project.folder, preexec_fn=limit))
    assert code == 1
    assert any(cause in errors for cause in ("Make room", "run history")), errors
    assert assert_whole_days(project, before, after).keys() >= before.keys()

    filler.unlink(missing_ok=True)
    code, errors = finish(start("usage_platform", "run", cwd=project.folder))
    assert code == 0, errors
    assert_mended(project, after)

"""The store as a kill would leave it before each of its writes, for every command that writes."""

import shutil

import pytest
import yaml

from tests.core.checks import day
from tests.core.failures import assert_mended, assert_whole_days, before_each_write, copy_of, in_view
from tests.core.paths import CORRECTION, REBUILD, forced
from tests.core.test_forget import traces
from tests.support import Project, hit
from usage_platform.deliveries import corrections, forgetting

pytestmark = pytest.mark.slow
SETTINGS = {"load": {"stitching": [{"key": "email"}], "table_id_longterm": "old"}}
ADA = "ada-cookie"


def late_hits_in_other_shards(project):
    project.configure(**SETTINGS, engine={"shards": 2})
    project.deliver(hit("b", 2, "00:20"), hit("c", 3), {"client_id": "c"})
    return lambda each: each.run()


def late_hits_that_merge_profiles(project):
    project.deliver(hit("b", 2, "00:20", ids__email="ada@x"), hit("c", 2))
    return lambda each: each.run()


def withdraw_a_late_file(project):
    project.configure(**SETTINGS, engine={"shards": 2})
    corrections.redo(project.store, day(1), print)
    project.run()
    project.run(hit("b", 1, ids__email="ada@x"))
    found = corrections.find_deliveries(project.config, project.store.state.read(), ["003.ndjson"])
    return lambda each: corrections.withdraw(each.store, found, print)


def withdraw_the_last_day(project):
    found = corrections.find_deliveries(project.config, project.store.state.read(), ["002.ndjson"])
    return lambda each: corrections.withdraw(each.store, found, print)


def reset_to_another_zone(project):
    project.configure(**SETTINGS, timezone="Asia/Singapore")
    return lambda each: corrections.reset(each.store, print)


def redo_with_other_source_settings(project):
    project.configure(**SETTINGS, source={"path": "inbox", "site_id": "shop"})
    return lambda each: corrections.redo(each.store, day(1), print)


def forget(project):
    person = forgetting.find_person(project.store, [ADA], [])
    return lambda each: forgetting.forget(each.store, person, print)


@pytest.mark.parametrize(
    ("prepare", "path"),
    [
        (late_hits_in_other_shards, REBUILD),
        (late_hits_that_merge_profiles, CORRECTION),
        (withdraw_the_last_day, REBUILD),
        (withdraw_a_late_file, CORRECTION),
        (reset_to_another_zone, REBUILD),
        (redo_with_other_source_settings, REBUILD),
        (forget, REBUILD),
        (forget, CORRECTION),
    ],
)
def test_the_next_run_finishes_what_was_begun(tmp_path, prepare, path):
    project = Project(tmp_path / "project", **SETTINGS)
    project.deliver(
        hit(ADA, 1, ids__email="ada@x"),
        hit("b", 1, "23:50", ids__email="b@x"),
        {"client_id": ADA},
        {"client_id": "b"},
    )
    project.run(hit("b", 2, "00:10"), hit(ADA, 2))
    command = prepare(project)
    before = in_view(project)
    untouched = project.store.state.read()

    crashes = []
    with (
        forced(path) as taken,
        before_each_write(lambda: crashes.append(copy_of(project, tmp_path / str(len(crashes))))),
    ):
        command(project)
        project.run()
    assert set(taken) == {path}
    after = in_view(project)
    assert before != after
    assert len(crashes) > 10

    for crashed in crashes:
        assert_whole_days(crashed, before, after)
        if crashed.store.state.read() == untouched:
            command(crashed)
        crashed.configure(**yaml.safe_load(crashed.config.file.read_text()) | {"engine": None})
        crashed.run()
        assert_mended(crashed, after)
        assert prepare is not forget or traces(crashed, ADA) == []
        shutil.rmtree(crashed.folder)

"""The sensor's decision, driven by a clock."""

from datetime import timedelta

import pytest

from tests.orchestration.support import settle
from tests.support import at, hit
from usage_platform.deliveries.intake import take_in
from usage_platform.orchestration.sensing import Attempt, Work, decide, find_work
from usage_platform.pipeline.plan import make_plan

NOW = at(10)
WORK = Work(["build"], key="work", settings="settings", unsettled=0)
SECOND = timedelta(seconds=1)


def work_at(project, now):
    state = project.store.state.read()
    return find_work(project.store, state, make_plan(project.store, state, now), now, settle_seconds=60)


def should_run(attempts, now=NOW):
    return decide(WORK, attempts, is_busy=False, now=now).should_run


@pytest.mark.parametrize(("failures", "minutes"), [(1, 1), (2, 2), (3, 4), (6, 32), (7, 60), (5000, 60)])
def test_the_pause_doubles_up_to_an_hour(failures, minutes):
    attempts, due = [Attempt(NOW, succeeded=False)] * failures, NOW + timedelta(minutes=minutes)
    assert not should_run(attempts, due - SECOND)
    assert should_run(attempts, due)


def test_a_success_ends_the_back_off():
    assert should_run([Attempt(NOW, True, "other work", "settings"), Attempt(NOW, False)])


def test_a_success_that_left_the_same_work_is_not_repeated_at_once():
    assert not should_run([Attempt(NOW, True, "work", "settings")])


def test_new_files_do_not_cut_the_pause_short_but_edited_settings_do():
    assert not should_run([Attempt(NOW, False, "other work", "settings")])
    assert should_run([Attempt(NOW, False, "work", "other settings")])


def test_nothing_starts_beside_another_run():
    assert not decide(WORK, [], is_busy=True, now=NOW).should_run


def test_a_file_is_work_once_it_has_stopped_changing(project):
    file = project.deliver(hit("a"))
    written = NOW.fromtimestamp(file.stat().st_mtime, NOW.tzinfo)
    early = work_at(project, written + 59 * SECOND)
    assert (early.reasons, early.unsettled) == ([], 1)
    assert "still being written" in decide(early, [], False, NOW).why
    assert work_at(project, written + 61 * SECOND).reasons


def test_a_day_is_work_from_midnight_in_the_projects_zone(project):
    project.configure(timezone="Asia/Tokyo")
    settle(project.deliver(hit("a", 1, "03:00")))
    take_in(project.store, print)
    assert work_at(project, at(1, "14:59:59")).reasons == []
    assert work_at(project, at(1, "15:00")).reasons == ["build 2026-03-02"]

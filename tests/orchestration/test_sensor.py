import threading
import time
from datetime import timedelta

import dagster as dg
import pytest
from sqlalchemy.exc import OperationalError

from tests.orchestration.support import Daemon, break_sessions, key_of, latest_check, rows_of, settle
from tests.support import hit
from usage_platform.deliveries import corrections
from usage_platform.orchestration import sensing
from usage_platform.orchestration.dagster_names import HEARTBEAT_TAG
from usage_platform.pipeline import plan
from usage_platform.resources import store as resource


@pytest.fixture
def daemon(project, instance):
    return Daemon(project, instance)


def add_run(instance, status, job_name="__ASSET_JOB", assets=None, tags=None):
    selection = assets and frozenset(map(dg.AssetKey, assets))
    return instance.add_run(dg.DagsterRun(job_name, status=status, asset_selection=selection, tags=tags))


def test_files_become_tables_stretch_by_stretch(project, daemon, instance, slack, monkeypatch):
    monkeypatch.setattr(plan, "STRETCH_DAYS", 2)
    project.configure(task={"slack_channel": "alerts"}, deduplicate={"type": "reset"})
    assert daemon.tick().skip_message == "The tables are up to date."
    settle(project.deliver(hit("a", 1), hit("a", 2), hit("b", 3)))
    (project.folder / "inbox" / "broken.csv").write_text("colour,size\nred,large\n")
    settle(project.folder / "inbox" / "broken.csv")
    project.deliver(hit("still being written", 1))

    first, second = daemon.run(), daemon.run()

    built_by = [record.run_id for record in project.store.state.read().days.values()]
    assert built_by == [first.run_id, first.run_id, second.run_id]
    assert sorted(project.table("hits")["client_id"]) == ["a", "a", "b"]
    assert instance.get_materialized_partitions(dg.AssetKey("retention")) == set(map(key_of, (1, 2, 3)))
    assert "still being written: 1" in daemon.tick().skip_message
    (finding,) = rows_of(latest_check(instance, "intake", "files_are_readable").metadata["findings"])
    assert finding["file"] == "inbox/broken.csv"
    assert ["broken.csv" in message["all text"] for message in slack.messages] == [True]


def test_a_failed_run_is_retried_after_a_pause_and_reported_once(project, daemon, slack, monkeypatch):
    settle(project.deliver(hit("a", 1, "12:00"), hit("a", 1, "12:01")))
    daemon.tick("report_crashes")
    with monkeypatch.context() as patch:
        break_sessions(patch)
        assert not daemon.run().success
        assert "Trying again at" in daemon.tick().skip_message
        monkeypatch.setattr(sensing, "FIRST_PAUSE", timedelta(0))
        assert not daemon.run().success
    assert len(daemon.tick("report_crashes").dagster_run_reactions) == 2
    assert ['breaks the rule "one hit only"' in message["all text"] for message in slack.messages] == [True]
    assert daemon.run().success
    assert project.table("sessions").height == 1


def test_the_same_work_gets_the_same_run_key(project, daemon):
    settle(project.deliver(hit("a")))
    keys = [daemon.tick().run_requests[0].run_key for _ in range(2)]
    settle(project.deliver(hit("b")))
    assert keys[0] == keys[1] != daemon.tick().run_requests[0].run_key


def test_it_waits_for_our_runs_and_for_the_lock_but_not_for_strangers(project, daemon, instance):
    settle(project.deliver(hit("a")))
    add_run(instance, dg.DagsterRunStatus.STARTED, assets=["invoices"])
    assert daemon.tick().run_requests
    with project.store.lock(print):
        assert "Waiting for another run" in daemon.tick().skip_message
    add_run(instance, dg.DagsterRunStatus.STARTING, assets=["invoices", "sessions"])
    assert "Waiting for another run" in daemon.tick().skip_message


def test_a_killed_run_is_failed_and_reported(project, daemon, instance, slack, monkeypatch):
    settle(project.deliver(hit("a")))
    killed = add_run(
        instance, dg.DagsterRunStatus.STARTED, "update", tags=daemon.repository.get_job("update").run_tags
    )
    namesake = add_run(instance, dg.DagsterRunStatus.STARTED, "update")
    strangers = add_run(instance, dg.DagsterRunStatus.STARTED, assets=["invoices"])
    daemon.tick("report_crashes")
    assert not daemon.tick().run_requests

    monkeypatch.setattr(sensing, "SILENCE", timedelta(0))
    assert "Trying again at" in daemon.tick().skip_message
    assert instance.get_run_by_id(killed.run_id).status == dg.DagsterRunStatus.FAILURE
    assert instance.get_run_by_id(strangers.run_id).status == dg.DagsterRunStatus.STARTED
    assert instance.get_run_by_id(namesake.run_id).status == dg.DagsterRunStatus.STARTED
    instance.report_run_failed(strangers)
    instance.report_run_failed(namesake)
    daemon.tick("report_crashes")
    assert ["no sign of life" in message["all text"] for message in slack.messages] == [True]


def test_the_heartbeat_outlives_an_outage_of_dagsters_storage(project, instance, monkeypatch):
    beats = threading.Semaphore(0)

    def refuse(*_):
        beats.release()
        raise OperationalError("UPDATE runs", None, OSError("database is locked"))

    monkeypatch.setattr(resource, "HEARTBEAT_SECONDS", 0.001)
    monkeypatch.setattr(instance, "add_run_tags", refuse)
    with resource.heartbeat(instance, dg.DagsterRun("update")):
        assert all(beats.acquire(timeout=10) for _ in range(2))


@pytest.mark.slow
def test_a_run_that_waits_for_the_lock_shows_signs_of_life(project, tmp_path, monkeypatch):
    monkeypatch.setattr(resource, "HEARTBEAT_SECONDS", 0.05)
    settle(project.deliver(hit("a")))
    with dg.DagsterInstance.local_temp(str(tmp_path), {"telemetry": {"enabled": False}}) as instance:
        job = Daemon(project, instance).repository.get_job("update")
        run = threading.Thread(target=job.execute_in_process, kwargs={"instance": instance})
        signs, deadline = set(), time.monotonic() + 60
        with project.store.lock(print):
            run.start()
            while len(signs) < 3 and time.monotonic() < deadline:
                records = instance.get_run_records()
                signs |= {each.update_timestamp for each in records if HEARTBEAT_TAG in each.dagster_run.tags}
                time.sleep(0.02)
        run.join()
        assert len(signs) >= 3
        assert instance.get_runs()[0].is_success


def test_warnings_are_reported_once_without_a_run(project, daemon, instance):
    project.configure(task={"start_date": key_of(5)})
    project.run(hit("a", 1))
    project.run(hit("late", 1))
    assert not daemon.tick().run_requests
    quiet = latest_check(instance, "intake", "sources_are_live")
    assert rows_of(quiet.metadata["findings"])[0]["latest hits"] == key_of(1)
    waiting = latest_check(instance, "raw_hits", "no_hits_are_waiting")
    assert rows_of(waiting.metadata["findings"]) == [{"day": key_of(1), "hits": 1}]
    assert daemon.tick().asset_events == []


def test_it_follows_edits_and_reports_a_broken_file_once(project, daemon, slack):
    (project.folder / "usage.yaml").write_text("timezon: UTC\n")
    for _ in range(2):
        with pytest.raises(dg.Failure, match="timezon"):
            daemon.tick()
    assert not latest_check(daemon.instance, "intake", "runs_can_start").passed
    assert ["timezon" in message["all text"] for message in slack.messages] == [True]
    file = settle(project.deliver(hit("a")))
    project.configure(source={"path": "elsewhere"})
    with pytest.raises(dg.Failure, match="elsewhere, which does not exist"):
        daemon.tick()
    (project.folder / "elsewhere").mkdir()
    assert not daemon.tick().run_requests
    assert latest_check(daemon.instance, "intake", "runs_can_start").passed
    file.parent.rename(project.folder / "elsewhere")
    assert daemon.tick().run_requests


def test_a_source_that_is_gone_warns_until_it_is_back(project, daemon, instance):
    project.run(hit("a"))
    (project.folder / "inbox").rename(project.folder / "unmounted")
    daemon.tick()
    assert "inbox does not exist" in latest_check(instance, "intake", "sources_exist").description
    (project.folder / "unmounted").rename(project.folder / "inbox")
    daemon.tick()
    assert latest_check(instance, "intake", "sources_exist").passed


def test_rejected_rows_that_are_withdrawn_leave_the_count_without_a_run(project, daemon, instance):
    def shown():
        assert not daemon.tick().run_requests
        event = instance.get_latest_materialization_event(dg.AssetKey("rejected"))
        return event.asset_materialization.metadata["dagster/row_count"].value

    project.configure(first_day=key_of(2))
    project.run(hit("a", 2))
    before = set(project.store.state.read().deliveries)
    project.run(hit("too early", 1))
    assert shown() == 1
    corrections.withdraw(project.store, set(project.store.state.read().deliveries) - before, print)
    assert shown() == 0


def test_the_files_of_a_batch_are_shown_by_name(project, daemon):
    files = [project.deliver(hit(f"client {number}")) for number in range(60)]
    project.run()
    assert any(delivery.files for delivery in project.store.state.read().deliveries.values())
    (seen,) = [event for event in daemon.tick().asset_events if isinstance(event, dg.AssetObservation)]
    assert seen.metadata["deliveries in the store"].value == len(files)
    latest = rows_of(seen.metadata["latest deliveries"])[0]
    assert (latest["name"], latest["rows"]) == (f"inbox/{files[-1].name}", 1)


def test_a_result_that_a_run_beside_its_own_has_hidden_is_shown_again(project, daemon, instance):
    settle(project.deliver(hit("a", 1)))
    assert daemon.run().success
    hits = dg.AssetKey("hits")
    # The other run's result is the newer, and the first writes the table after it.
    instance.report_runless_asset_event(dg.AssetCheckEvaluation(hits, "schema", True, {"days": "none"}))
    written = instance.get_latest_materialization_event(hits)
    instance.handle_new_event(written._replace(timestamp=time.time()))

    daemon.tick()

    assert latest_check(instance, "hits", "schema").metadata["days"].value == key_of(1)

import dagster as dg
import pytest

from tests.orchestration.support import QUIET, Daemon, cause_of, definitions_of, settle
from tests.support import hit
from usage_platform import runner
from usage_platform.analysis import report
from usage_platform.deliveries import forgetting
from usage_platform.orchestration.dagster_names import HEARTBEAT_TAG

SENSOR, PERSON = "keep_report_current", "client-47114711"


def visit(client, day):
    return hit(client, day, event="pageview", page__url__raw=f"https://example.com/users/{PERSON}")


def write(daemon):
    (request,) = daemon.tick(SENSOR).run_requests
    job = definitions_of(daemon.project).resolve_job_def("update_report")
    return job.execute_in_process(QUIET, instance=daemon.instance, tags=request.tags, raise_on_error=False)


def forget(project):
    forgetting.forget(project.store, forgetting.find_person(project.store, [PERSON], []), print)


@pytest.mark.slow
def test_the_report_follows_each_day_and_forgets_with_the_store(project, instance):
    daemon, file = Daemon(project, instance), project.store.report_file
    assert daemon.tick(SENSOR).skip_message == "Waiting for the tables."
    project.deliver(visit(PERSON, 1), visit("b", 1))
    runner.run(project.config)
    assert not file.exists()

    result = write(daemon)
    assert f"/users/{PERSON}" in file.read_text()
    assert PERSON not in str(instance.all_logs(result.run_id))
    assert daemon.tick(SENSOR).skip_message == "The report is up to date."

    forget(project)
    assert not file.exists()
    assert daemon.tick(SENSOR).skip_message == "Waiting for the tables."
    project.run(visit("b", 2))
    assert write(daemon).success
    assert "Usage up to 2026-03-03" in file.read_text()
    assert PERSON not in file.read_text()


def test_a_report_that_was_written_during_a_forget_is_not_kept_and_no_failure(project, instance, monkeypatch):
    project.run(visit(PERSON, 1), visit("b", 1))
    monkeypatch.setattr(report, "_render", lambda history: PERSON)
    monkeypatch.setattr(report, "make_folder", lambda folder: (forget(project), folder.mkdir()))
    result = write(Daemon(project, instance))
    assert result.success
    assert result.get_asset_materialization_events() == []
    assert not project.store.report_file.exists()


def test_a_failing_or_slow_report_holds_up_no_table(project, instance, monkeypatch):
    def fail(history):
        raise KeyError(PERSON)

    project.run(visit(PERSON, 1))
    daemon = Daemon(project, instance)
    monkeypatch.setattr(report, "_render", fail)
    result = write(daemon)
    assert "KeyError" in cause_of(result)
    assert PERSON not in str(instance.all_logs(result.run_id))
    assert "Trying again at" in daemon.tick(SENSOR).skip_message

    job = definitions_of(project).resolve_job_def("update_report")
    instance.create_run_for_job(
        job, status=dg.DagsterRunStatus.STARTING, tags={**job.tags, HEARTBEAT_TAG: "now"}
    )
    assert daemon.tick(SENSOR).skip_message == "The report is being written."
    settle(project.deliver(visit("b", 2)))
    assert daemon.run().success

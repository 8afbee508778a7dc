"""One project under the real webserver and daemon. Yesterday has no hits."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.orchestration.support import settle
from tests.support import Project, assert_same_tables
from tests.ui.support import eventually, running_ui

pytestmark = pytest.mark.browser

NOON = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
CLIENT = "client-4711"
HITS = [
    {"client_id": client, "tstamp": NOON - timedelta(ago)} for ago in (5, 4, 3) for client in (CLIENT, "b")
]
EARLIER_AND_LATER = [{"client_id": "b", "tstamp": NOON - timedelta(ago)} for ago in (6, 2)]
JOB_BACKFILL = """mutation ($days: [String!]) { launchPartitionBackfill(backfillParams: {
    partitionNames: $days, selector: {partitionSetName: "update_partition_set", repositorySelector: {
        repositoryName: "__repository__", repositoryLocationName: "usage_platform"}}}) { __typename } }"""
BACKFILLS = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }"


def day(ago):
    return str((NOON - timedelta(ago)).date())


def wait_for_runs(ui, before, number):
    def finished():
        new = ui.runs()[: -before or None]
        return len(new) >= number and all(run["status"] in ("SUCCESS", "FAILURE") for run in new) and new

    runs = eventually(finished, f"{number} runs to finish")
    assert [run["status"] for run in runs] == ["SUCCESS"] * number
    return runs


def drop(ui, *hits):
    """As `mv` would a finished file. Returns the run that follows."""
    before = len(ui.runs())
    settle(ui.project.deliver(*hits))
    return wait_for_runs(ui, before, 1)[0]


def assert_clean_tables(ui, folder):
    clean = Project(folder)
    lines = [
        line for file in (ui.project.folder / "inbox").iterdir() for line in file.read_text().splitlines()
    ]
    clean.run(*map(json.loads, lines))
    assert_same_tables(ui.project, clean)


def built_by(ui):
    return {str(each): record.run_id for each, record in ui.project.store.state.read().days.items()}


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    with running_ui(Project(tmp_path_factory.mktemp("project"))) as ui:
        assert day(4) not in ui.partitions()
        drop(ui, *HITS)
        eventually(lambda: day(4) in ui.partitions(), "the first days to appear")
        yield ui


def test_a_dropped_file_becomes_tables_and_its_days_appear(ui, page, tmp_path):
    run = drop(ui, *EARLIER_AND_LATER)
    assert run["dagster/sensor_name"] == "keep_up_to_date"
    assert built_by(ui) == {day(ago): run["id"] for ago in range(2, 7)}
    assert_clean_tables(ui, tmp_path)
    eventually(lambda: ui.partitions() == sorted(built_by(ui)), "the new days to appear")
    page.goto(f"/assets/clients_last_seen?view=partitions&partition={day(6)}")
    page.get_by_text("DAU", exact=True).wait_for()


def test_materializing_a_day(ui, page, tmp_path):
    before = len(ui.runs())
    page.goto("/assets/sessions")
    page.get_by_role("button", name="Materialize").first.click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("textbox").fill(day(3))
    dialog.get_by_role("textbox").press("Enter")
    dialog.get_by_role("button", name="Launch 1 run").click()
    (run,) = wait_for_runs(ui, before, 1)
    assert [each for each, run_id in built_by(ui).items() if run_id == run["id"]] == [day(3)]
    assert_clean_tables(ui, tmp_path)
    page.goto("/assets/sessions?view=checks")
    page.get_by_text(day(3)).first.wait_for()


def test_an_asset_backfill_and_a_job_backfill_at_once(ui, page, tmp_path):
    before = len(ui.runs())
    page.goto("/asset-groups")
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="All", exact=True).click()
    dialog.get_by_role("button", name="Launch backfill").click()
    dialog.wait_for(state="hidden")
    assert ui.ask(JOB_BACKFILL, days=[day(5), day(4), day(3)])["__typename"] == "LaunchBackfillSuccess"

    def statuses():
        found = [backfill["status"] for backfill in ui.ask(BACKFILLS)["results"]]
        return len(found) == 2 and "REQUESTED" not in found and found

    assert eventually(statuses, "the backfills to end") == ["COMPLETED_SUCCESS"] * 2
    # `intake` has no days, and gets a run of its own.
    runs = wait_for_runs(ui, before, 3)
    assert set(built_by(ui).values()) <= {run["id"] for run in runs}
    assert_clean_tables(ui, tmp_path)
    page.goto("/runs")
    page.get_by_text("Success").first.wait_for()


def test_dagsters_home_holds_no_id_and_sends_no_telemetry(ui):
    files = [file for file in (ui.project.folder / ".dagster").rglob("*") if file.is_file()]
    assert any(file.name == "runs.db" for file in files)
    assert [file for file in files if CLIENT.encode() in file.read_bytes()] == []
    assert [file for file in files if file.name == "event.log"] == []

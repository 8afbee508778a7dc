"""One project under the real webserver and daemon. The tests run in order, and the last ones end it."""

import json
import signal
from datetime import UTC, datetime, timedelta

import polars as pl
import psutil
import pytest

from tests.orchestration.support import settle
from tests.support import Project, assert_same_tables
from tests.ui.support import command, eventually, running_ui

pytestmark = pytest.mark.browser

NOON = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
CLIENT = "client-4711"
# Yesterday has no hits, and the day before has far too few.
SIZES = {**dict.fromkeys(range(10, 2, -1), 120), 2: 5}
KNOWN_WARNING = {"volume_is_usual"}
SETTINGS = {"source": [{"path": "inbox"}]}
NOISE = ("did not yield", "Data version mismatch", "not selected")
BACKFILL = """mutation ($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) { ... on LaunchBackfillSuccess { backfillId } } }"""
JOB = {
    "partitionSetName": "update_partition_set",
    "repositorySelector": {"repositoryName": "__repository__", "repositoryLocationName": "usage_platform"},
}
BACKFILLS = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { id status } } } }"
PROGRESS = """query ($id: String!) { partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill {
    assetBackfillData { assetBackfillStatuses { ... on AssetPartitionsStatusCounts {
        numPartitionsTargeted numPartitionsMaterialized } } } } } }"""
SENSOR = JOB["repositorySelector"] | {"sensorName": "keep_up_to_date"}
TICKS = """query ($sensor: SensorSelector!) { sensorOrError(sensorSelector: $sensor) {
    ... on Sensor { sensorState { id ticks(limit: 3) { status } } } } }"""
STOP = "mutation ($id: String!) { stopSensor(id: $id) { __typename } }"
START = "mutation ($sensor: SensorSelector!) { startSensor(sensorSelector: $sensor) { __typename } }"
ROWS = """{ assetNodeOrError(assetKey: {path: ["rejected"]}) { ... on AssetNode {
    assetMaterializations(limit: 1) {
        metadataEntries { label ... on IntMetadataEntry { intValue } } } } } }"""


def day(ago):
    return str((NOON - timedelta(ago)).date())


def hits_of(ago, number):
    moment = NOON - timedelta(ago)
    return [{"client_id": f"{CLIENT}-{n}", "tstamp": moment, "plan": "free"} for n in range(number)]


def wait_for_runs(ui, before, *statuses):
    def finished():
        new = ui.runs()[: -before or None]
        return (
            len(new) >= len(statuses) and all(run["status"] in ("SUCCESS", "FAILURE") for run in new) and new
        )

    runs = eventually(finished, f"{len(statuses)} runs to finish")
    assert [run["status"] for run in runs] == list(statuses)
    assert [words for run in runs for words in NOISE if words in ui.log(run["id"])] == []
    return runs


def wait_for_checks(ui, *failing):
    eventually(lambda: ui.failing() == {*KNOWN_WARNING, *failing}, f"just {failing} to fail")


def wait_for_backfills(ui):
    def ended():
        found = {each["status"] for each in ui.ask(BACKFILLS)["results"]}
        return "REQUESTED" not in found and found

    assert eventually(ended, "the backfills to end") == {"COMPLETED_SUCCESS"}


def assert_clean_tables(ui, folder):
    clean = Project(folder)
    files = (ui.project.folder / "inbox").glob("*.ndjson")
    clean.run(*(json.loads(line) for file in files for line in file.read_text().splitlines()))
    assert_same_tables(ui.project, clean)


def built_by(ui):
    return {str(each): record.run_id for each, record in ui.project.store.state.read().days.items()}


def materialize(ui, page, asset, days):
    before = len(ui.runs())
    page.goto(f"/assets/{asset}")
    page.get_by_role("button", name="Materialize").first.click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("textbox").fill(days)
    dialog.get_by_role("textbox").press("Enter")
    dialog.get_by_role("button", name="Launch 1 run").click()
    return wait_for_runs(ui, before, "SUCCESS")[0]


def rejected_rows(ui):
    (latest,) = ui.ask(ROWS)["assetMaterializations"]
    return {entry["label"]: entry.get("intValue") for entry in latest["metadataEntries"]}["dagster/row_count"]


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"), **SETTINGS)
    project.deliver(*(hit for ago, number in SIZES.items() for hit in hits_of(ago, number)))
    command(project, "run")
    with running_ui(project) as ui:
        yield ui


@pytest.fixture
def no_sensor(ui):
    """Keeps the sensor from mending what a test breaks."""
    ui.ask(STOP, id=ui.ask(TICKS, sensor=SENSOR)["sensorState"]["id"])
    yield
    ui.ask(START, sensor=SENSOR)


def test_the_printed_address_opens_the_whole_graph(ui, see):
    see(ui.address, *ui.tables, "intake", "rejected")
    assert ui.failing() == KNOWN_WARNING
    assert ui.unsynced(ui.partitions()) == {}
    see("/assets/raw_hits", "ids.*", "properties.*")


def test_a_run_of_the_command_says_what_it_built_and_offers_no_repeat(ui, page, see):
    run = ui.runs()[-1]
    assert f"Writing 9 days, {day(10)} to {day(2)}, which were missing or stale." in ui.log(run["id"])
    assert not any(words in ui.log(run["id"]) for words in NOISE)
    see(f"/runs/{run['id']}", "RUN_SUCCESS")
    assert page.get_by_role("button", name="Re-execute").first.is_disabled()


def test_a_damaged_day_fails_execute_all_until_it_is_materialized(ui, page, see, tmp_path, no_sensor):
    (file,) = ui.project.store.tables.files("sessions")[(NOON - timedelta(5)).date()]
    pl.read_parquet(file).head(10).write_parquet(file)
    before = len(ui.runs())
    see("/assets/sessions?view=checks", "This is a blocking asset check")
    page.get_by_role("button", name="Execute all").click()
    wait_for_runs(ui, before, "FAILURE")
    assert ui.failing() == {*KNOWN_WARNING, "schema"}
    see("/assets/sessions?view=checks", f"The stored sessions of {day(5)}")

    run = materialize(ui, page, "sessions", day(5))

    assert [each for each, run_id in built_by(ui).items() if run_id == run["id"]] == [
        day(ago) for ago in (5, 4, 3, 2)
    ]
    assert pl.read_parquet(file).height == SIZES[5]
    assert_clean_tables(ui, tmp_path)
    assert "Also writing raw_hits, hits" in ui.log(run["id"])
    # The unusual day still warns, and no check is left without a result.
    assert ui.failing() == KNOWN_WARNING
    shown = {asset: each["evaluation"] for (asset, name), each in ui.checks().items() if name == "schema"}
    judged = {asset: each["metadataEntries"][0]["text"] for asset, each in shown.items()}
    assert judged.pop("sessions") == f"5 days, {day(6)} to {day(2)}"
    assert set(judged.values()) == {f"4 days, {day(5)} to {day(2)}"}
    assert ui.unsynced(ui.partitions()) == {}
    see("/assets/clients_daily?view=checks", "Passed", day(2))
    see(f"/assets/sessions?view=partitions&partition={day(5)}", str(SIZES[5]))


def test_files_come_and_go(ui, see, tmp_path):
    inbox, before = ui.project.folder / "inbox", len(ui.runs())
    (inbox / ".broken").write_text("colour,size\nred,large\n")
    (inbox / ".undated").write_text("client_id,tstamp\n" + f"a,{NOON.isoformat()}\n" * 20 + "b,\n")
    for draft, name in ((".broken", "[broken](x).csv"), (".undated", "undated.csv")):
        settle(inbox / draft).rename(inbox / name)
    settle(ui.project.deliver(*hits_of(11, 120)))
    (run,) = wait_for_runs(ui, before, "SUCCESS")
    assert run["dagster/sensor_name"] == "keep_up_to_date"
    eventually(lambda: ui.partitions() == sorted(built_by(ui)), "the new days to appear")
    assert (ui.partitions()[0], rejected_rows(ui)) == (day(11), 1)
    assert ui.failing() == {*KNOWN_WARNING, "files_are_readable"}
    see(
        "/assets/intake?view=checks&checkDetail=files_are_readable",
        "Unreadable: Cannot read inbox/[broken](x).csv",
    )
    see("/assets/intake", "inbox/undated.csv")

    (inbox / "[broken](x).csv").unlink()
    command(ui.project, "withdraw", "inbox/undated.csv", "--yes")
    wait_for_checks(ui)
    eventually(lambda: rejected_rows(ui) == 0, "the count of rejected rows")
    assert_clean_tables(ui, tmp_path)


def test_the_report_follows_the_tables(ui, see):
    file = ui.project.store.report_file
    eventually(lambda: file.exists() and f"hits of {day(11)} to" in file.read_text(), "the new report")
    eventually(lambda: ui.runs(of_report=True)[0]["status"] == "SUCCESS", "its run to end")
    see("/assets/report", str(file))


def test_a_changed_file_that_lacks_rows_is_shown(ui, see):
    file = ui.project.folder / "today.csv"
    for minutes in ([1, 2, 3, 4, 5], [1, 2, 4, 5]):
        rows = (f"a,{(NOON + timedelta(minutes=minute)).isoformat()}\n" for minute in minutes)
        file.write_text("client_id,tstamp\n" + "".join(rows))
        command(ui.project, "run", settle(file).name)
    wait_for_checks(ui, "corrections_are_clear")
    see("/assets/intake?view=checks&checkDetail=corrections_are_clear", "today.csv has changed, and lacks 1")
    versions = [
        key for key, each in ui.project.store.state.read().deliveries.items() if each.name == file.name
    ]
    command(ui.project, "withdraw", *versions, "--yes")
    wait_for_checks(ui)


def test_backfills_end_at_100_percent_and_skip_no_check(ui, page, see, tmp_path):
    # The days after a changed one are written too, and the sessions of the day before.
    with ui.project.store.lock(print):
        state = ui.project.store.state.read()
        state.days[(NOON - timedelta(7)).date()].source_settings = ["of another time"]
        ui.project.store.state.write(state)
    before, days = len(ui.runs()), [day(7), day(6), day(5)]
    keys = [{"path": [name]} for name in ui.tables]
    backfill = ui.ask(BACKFILL, params={"assetSelection": keys, "partitionNames": days})["backfillId"]
    (run,) = wait_for_runs(ui, before, "SUCCESS")
    assert f"Also writing 3 days, {day(4)} to {day(2)}: they build on days" in ui.log(run["id"])
    assert f"Also writing sessions of {day(8)}" in ui.log(run["id"])

    assert ui.ask(BACKFILL, params={"selector": JOB, "partitionNames": days})["backfillId"]
    page.goto(ui.address)
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="All", exact=True).click()
    dialog.get_by_role("button", name="Launch backfill").click()
    dialog.wait_for(state="hidden")
    wait_for_backfills(ui)

    # `intake` and `report` have no days, and each gets a run of its own.
    wait_for_runs(ui, before, *["SUCCESS"] * 5)
    progress = ui.ask(PROGRESS, id=backfill)["assetBackfillData"]["assetBackfillStatuses"]
    assert progress == [{"numPartitionsTargeted": 3, "numPartitionsMaterialized": 3}] * len(keys)
    assert [check for check in ui.checks() if "SKIPPED" in ui.history(*check)] == []
    assert ui.unsynced(ui.partitions()) == {}
    assert_clean_tables(ui, tmp_path)
    see(f"/runs/b/{backfill}", "100%")
    see("/assets/hits?view=checks&checkDetail=schema", "Passed")
    wait_for_checks(ui)


def test_what_status_knows_shows_without_a_run(ui, see):
    project, before = ui.project, len(ui.runs())
    (project.folder / "inbox").rename(project.folder / "unmounted")
    project.configure(**SETTINGS, sessions={"timeout_minutes": 31})
    wait_for_checks(ui, "sources_exist", "settings_are_applied")
    assert "Built under other settings" in command(project, "query", "SELECT 1")
    eventually(lambda: ui.unsynced([day(5)]).get("sessions"), "the new code version")
    see("/assets/raw_hits?view=checks&checkDetail=settings_are_applied", "Built under other settings")
    see(ui.address, "sessions")

    for settings, words in (({"timezone": "Asia/Tokyo"}, "Asia/Tokyo"), ({"timezon": "UTC"}, "unknown key")):
        (project.folder / "usage.yaml").write_text(json.dumps(SETTINGS | settings))
        eventually(lambda words=words: words in str(ui.checks()["intake", "runs_can_start"]), words)
    assert "runs_can_start" in ui.failing()
    assert "FAILURE" in [tick["status"] for tick in ui.ask(TICKS, sensor=SENSOR)["sensorState"]["ticks"]]
    see(ui.address, "intake")
    see("/assets/intake?view=checks&checkDetail=runs_can_start", "No run can start")
    assert len(ui.runs()) == before


def test_dagsters_home_holds_no_id_and_sends_no_telemetry(ui):
    files = [file for file in (ui.project.folder / ".dagster").rglob("*") if file.is_file()]
    assert any(file.name == "runs.db" for file in files)
    assert [file for file in files if CLIENT.encode() in file.read_bytes()] == []
    assert [file for file in files if file.name == "event.log"] == []


def test_it_listens_on_loopback_only_and_stops_on_ctrl_c(ui):
    connections = [each for process in ui.descendants() for each in process.net_connections()]
    listening = {each.laddr for each in connections if each.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.1", ui.port)}
    *errors, last = ui.stop(signal.SIGINT)
    assert all(line.startswith("Error: ") for line in errors)
    assert last == "Stopped."

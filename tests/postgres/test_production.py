"""The set-up of docs/production.md, taken from the page: Dagster on PostgreSQL, the store in BigQuery."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import sqlalchemy

from tests.orchestration.support import RANGE_TAGS, settle
from tests.postgres import server
from tests.stores.conftest import StoreProject
from tests.stores.helpers import ago, assert_same_stores, day, people
from tests.support import hit
from tests.ui.support import Ui, eventually

pytestmark = pytest.mark.postgres

ROOT = Path(__file__).parents[2]
TABLES = ("hits_all", "sessions", "profiles", "clients_last_seen", "retention")
BACKFILL = """mutation ($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) { __typename } }"""
BACKFILLS = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }"


def from_the_page(pattern):
    section = (ROOT / "docs" / "production.md").read_text().partition("### Dagster's own storage")[2]
    return re.search(pattern, section, re.DOTALL)[1]


class Webserver(Ui):
    def __init__(self, project, port):
        self.project, self.url = project, f"http://127.0.0.1:{port}"


@contextmanager
def deployment(project, home):
    """Starts the page's commands at once, on a database that is still empty."""
    (home / "dagster.yaml").write_text(from_the_page("```yaml\n(.*?)```"))
    shutil.copy(ROOT / "workspace.yaml", project.folder)
    port, log = server.free_port(), home / "log"
    with server.running() as url, log.open("w") as output:
        variables = {"DAGSTER_HOME": str(home), "DAGSTER_POSTGRES_URL": from_the_page(r"`(\S+://)USER") + url}
        variables |= {"DAGSTER_WEBSERVER_PORT": str(port), "DAGSTER_WEBSERVER_HOST": "127.0.0.1"}
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        started = [
            psutil.Popen(
                shlex.split(line, comments=True),
                cwd=project.folder,
                env=os.environ | variables,
                stdout=output,
                stderr=output,
            )
            for line in from_the_page("```sh\n(.*?)```").splitlines()
        ]
        try:
            yield Webserver(project, port), variables, started
        finally:
            for process in [
                each for own in started if own.poll() is None for each in (own, *own.children(True))
            ]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            print(log.read_text()[-20_000:])


def test_the_sensor_a_backfill_and_the_command_share_postgres_and_bigquery(client, local, tmp_path):
    first, dataset = ago(9), client.create_dataset("usage").dataset_id
    base = {"store": {"type": "bigquery"}, "load": {"project_id": client.project, "dataset_id": dataset}}
    project = StoreProject(tmp_path / "shop", base, first_day=day(first))
    clean = local(first_day=day(first))
    settle(project.deliver(*people(first)))
    clean.run(*people(first))
    (home := tmp_path / "home").mkdir()

    with deployment(project, home) as (ui, variables, started):

        def finished(count):
            assert [process.poll() for process in started] == [None, None]
            with suppress(OSError):
                runs = ui.runs()
                assert "FAILURE" not in [run["status"] for run in runs], ui.log(runs[0]["id"])
                return [run["status"] for run in runs] == ["SUCCESS"] * count and runs[0]

        by_sensor = eventually(lambda: finished(1), "the sensor's run")
        assert by_sensor["dagster/sensor_name"] == "keep_up_to_date"
        assert_same_stores(project, clean, TABLES)

        client.query_and_wait(f"DELETE FROM `{project.path('sessions')}` WHERE TRUE")
        days = [str(day(first + number)) for number in range(4)]
        params = {"assetSelection": [{"path": [name]} for name in ui.tables], "partitionNames": days}
        assert ui.ask(BACKFILL, params=params)["__typename"] == "LaunchBackfillSuccess"
        backfill = eventually(lambda: finished(2), "the backfill's run")
        assert [backfill[tag] for tag in RANGE_TAGS] == [days[0], days[-1]]
        assert_same_stores(project, clean, TABLES)

        late = hit("cy", first + 2)
        project.deliver(late)
        clean.run(late)
        subprocess.run(["usage-platform", "run"], cwd=project.folder, env=os.environ | variables, check=True)
        assert finished(3)["jobName"] == "command_line"
        assert_same_stores(project, clean, TABLES)
        eventually(lambda: ui.ask(BACKFILLS)["results"] == [{"status": "COMPLETED_SUCCESS"}], "the backfill")
        # The hits are older than a live source's would be.
        eventually(lambda: ui.failing() == {"sources_are_live"}, "every other check to show as passed")

        eventually(project.store.report_file.exists, "the report")

        statuses = sqlalchemy.text("SELECT status FROM runs WHERE pipeline_name NOT LIKE '%update_report'")
        with sqlalchemy.create_engine(variables["DAGSTER_POSTGRES_URL"]).connect() as database:
            assert database.scalars(statuses).all() == ["SUCCESS"] * 3
    assert not list(tmp_path.rglob("*.db"))

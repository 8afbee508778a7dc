"""A deployment's own assets and resources beside ours."""

from datetime import date

import dagster as dg
import polars as pl
import pytest

from tests.orchestration.support import QUIET, RANGE_TAGS, cause_of, key_of
from tests.support import at, hit
from usage_platform.definitions import build_definitions

MANAGER = "usage_platform_tables_io_manager"
SESSIONS = dg.AssetKey(["usage_platform", "sessions"])
HITS = [hit("a", 1), hit("b", 1), hit("a", 3)]


def launch(ours, assets, selection, first=None, last=None):
    job = dg.Definitions.merge(ours, dg.Definitions(assets)).resolve_implicit_global_asset_job_def()
    tags = dict(zip(RANGE_TAGS, (key_of(first), key_of(last or first)), strict=True)) if first else {}
    keys = [dg.AssetKey.from_coercible(name) for name in selection]
    return job.execute_in_process(QUIET, asset_selection=keys, tags=tags, raise_on_error=False)


class Deployment:
    """Its asset `counts` stores what `make` gives for the sessions of its days."""

    def __init__(self, project):
        project.run(*HITS)
        self.ours = build_definitions(project.config)
        self.make = lambda sessions: sessions.group_by(submission_date="session_date").len()

        @dg.asset(
            ins={"sessions": dg.AssetIn(SESSIONS)},
            partitions_def=self.ours.resolve_assets_def(SESSIONS).partitions_def,
            io_manager_key=MANAGER,
        )
        def counts(sessions: pl.LazyFrame):
            return self.make(sessions)

        self.counts = counts

    def materialize(self, first, last=None):
        return launch(self.ours, [self.counts], ["counts"], first, last)

    def load(self, *days):
        seen = []
        mapping = dg.SpecificPartitionsPartitionMapping([key_of(day) for day in days])

        @dg.asset(ins={"counts": dg.AssetIn(partition_mapping=mapping)})
        def reader(counts: pl.DataFrame) -> None:
            seen.extend(counts.select("submission_date", "len").sort("submission_date").rows())

        assert launch(self.ours, [self.counts, reader], ["reader"]).success
        return [((day - at(1).date()).days + 1, count) for day, count in seen]


def test_an_own_asset_is_stored_and_replaced_by_day(either):
    deployment = Deployment(either())
    assert deployment.materialize(1, 3).success
    assert deployment.load(1, 2, 3) == [(1, 2), (3, 1)]

    deployment.make = lambda sessions: pl.DataFrame({"len": [7, 8], "new": ["x", "y"]})
    assert deployment.materialize(1).success
    deployment.make = lambda sessions: sessions.group_by(submission_date="session_date").len().clear()
    assert deployment.materialize(3).success
    assert sorted(deployment.load(1, 2, 3)) == [(1, 7), (1, 8)]
    assert deployment.load(2) == []


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pl.DataFrame({"submission_date": [date(2020, 1, 1)], "len": [1]}), "2020-01-01, which is no day"),
        (pl.DataFrame({"len": [1]}), "need a Date column `submission_date`"),
        ([1], "Only polars frames"),
    ],
)
def test_rows_that_fit_no_day_are_refused_and_the_old_ones_stay(local, rows, message):
    deployment = Deployment(local())
    assert deployment.materialize(1).success
    deployment.make = lambda sessions: rows
    assert message in cause_of(deployment.materialize(1, 2))
    assert deployment.load(1) == [(1, 2)]


def test_a_local_write_that_breaks_off_leaves_the_old_day(local, monkeypatch):
    deployment = Deployment(project := local())
    assert deployment.materialize(1).success

    def break_off(rows, file, **_):
        file.write_bytes(b"half")
        raise OSError("the disk is gone")

    with monkeypatch.context() as patch:
        patch.setattr(pl.LazyFrame, "sink_parquet", break_off)
        assert "the disk is gone" in cause_of(deployment.materialize(1))
    assert deployment.load(1) == [(1, 2)]
    assert len(list((project.folder / "warehouse" / "own-assets" / "counts").iterdir())) == 1


@pytest.mark.bigquery
def test_a_failed_write_to_bigquery_leaves_the_old_day(remote, wire):
    from google.api_core.exceptions import BadRequest

    deployment = Deployment(remote())
    assert deployment.materialize(1).success
    deployment.make = lambda sessions: pl.DataFrame({"len": [9]})
    wire.fail(lambda request: "MERGE" in request.sql, BadRequest("Broken"))
    assert "Cannot store counts: Broken" in cause_of(deployment.materialize(1))
    assert deployment.load(1) == [(1, 2)]


def test_an_own_asset_without_days_is_replaced_whole(either):
    ours, plans, seen = build_definitions(either().config), [["free", "paid"], ["team"]], []

    @dg.asset(io_manager_key=MANAGER)
    def prices():
        return pl.DataFrame({"plan": plans.pop(0)})

    @dg.asset
    def reader(prices: pl.LazyFrame) -> None:
        seen.append(sorted(prices.collect()["plan"]))

    for _ in range(2):
        assert launch(ours, [prices, reader], ["prices", "reader"]).success
    assert seen == [["free", "paid"], ["team"]]


@pytest.mark.bigquery
def test_a_table_of_others_is_never_overwritten(remote):
    project = remote()
    project.run(*HITS)

    @dg.asset(io_manager_key=MANAGER)
    def sessions():
        return pl.DataFrame({"a": [1]})

    assert "another's table" in cause_of(launch(build_definitions(project.config), [sessions], ["sessions"]))
    assert project.table("sessions").height == 3


@pytest.mark.bigquery
def test_a_deployments_bigquery_resource_gives_the_client_and_location(remote, wire, monkeypatch):
    from contextlib import contextmanager

    from dagster_gcp import BigQueryResource

    from usage_platform.store.bigquery import connection

    connect = connection.default_client

    class Theirs(BigQueryResource):
        @contextmanager
        def get_client(self):
            yield connect(self.project, self.location)

    project = remote(first_day=key_of(1))
    project.deliver(*HITS)
    monkeypatch.setenv("THEIR_LOCATION", "us")
    monkeypatch.setattr(connection, "default_client", None)
    theirs = Theirs(project=project.config.load.project_id, location=dg.EnvVar("THEIR_LOCATION"))
    job = build_definitions(project.config, bigquery=theirs).resolve_job_def("usage_platform_update")
    assert job.execute_in_process(QUIET).success
    assert {request.options["location"] for request in wire.of("query")} == {"us"}


@pytest.mark.parametrize("last", [1, 3])
def test_an_ordinary_io_manager_leaves_no_day_stale(local, tmp_path, last):
    project = local()
    project.run(*HITS)
    manager = dg.FilesystemIOManager(base_dir=str(tmp_path / "pickles"))
    ours, seen = build_definitions(project.config, resources={MANAGER: manager}), []

    @dg.asset(
        ins={"sessions": dg.AssetIn(SESSIONS)},
        partitions_def=ours.resolve_assets_def(SESSIONS).partitions_def,
    )
    def reader(sessions: pl.LazyFrame) -> None:
        seen.extend(sorted(sessions.collect()["client_id"]))

    result = launch(ours, [reader], [SESSIONS, "reader"] if last == 1 else [SESSIONS], 1, last)
    assert result.success
    assert project.plan().stale == []
    assert project.store.state.read().days[at(last).date()].run_id == result.run_id
    assert seen == (["a", "b"] if last == 1 else [])


def test_two_projects_in_one_run_keep_to_their_own_stores(local):
    projects = {"web": local(), "app": local()}
    for name, project in projects.items():
        project.deliver(hit(name))
    both = dg.Definitions.merge(
        *(build_definitions(each.config, prefix=name) for name, each in projects.items())
    )
    assert both.resolve_implicit_global_asset_job_def().execute_in_process(QUIET).success
    assert {name: each.table("hits_all")["client_id"].to_list() for name, each in projects.items()} == {
        "web": ["web"],
        "app": ["app"],
    }

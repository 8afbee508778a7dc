import re
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from tests.support import SHARED, Project, needs_shared_data
from usage_platform.analysis.sql import query
from usage_platform.config import load_config
from usage_platform.sample import sample_hits, write_sample
from usage_platform.store import open_store

LAST_DAY = date(2026, 5, 10)
DAY = pl.col("tstamp").dt.date().alias("day")


@pytest.fixture(scope="module")
def hits():
    return sample_hits(LAST_DAY, days=70, seed=28)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Three days that end yesterday, built under the sample's own settings."""
    project = Project(tmp_path_factory.mktemp("demo"))
    write_sample(project.folder, datetime.now(UTC).date() - timedelta(1), days=3)
    project.config = load_config(project.folder / "usage.yaml")
    project.store = open_store(project.config)
    project.run()
    return project


def test_the_hits_fill_the_days_and_end_with_the_last(hits):
    a_day = hits.group_by(DAY).len().sort("day")
    assert a_day["day"].to_list() == [LAST_DAY - timedelta(age) for age in reversed(range(70))]
    assert 1500 < a_day["len"].mean() < 2500


def test_a_seed_fixes_the_hits():
    first, again, other = (sample_hits(LAST_DAY, days=2, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_weekends_are_quieter(hits):
    clients = hits.group_by(DAY).agg(pl.col("client_id").n_unique())
    weekend, week = (clients.filter((pl.col("day").dt.weekday() > 5) == side) for side in (True, False))
    assert weekend["client_id"].mean() < 0.75 * week["client_id"].mean()


def test_cohorts_fade_and_level_off(hits):
    created = pl.col("profile_creation_date")
    cohorts = hits.filter(created.is_between(LAST_DAY - timedelta(69), LAST_DAY - timedelta(49)))
    weeks = cohorts.group_by(week=(DAY - created).dt.total_days() // 7).agg(pl.col("client_id").n_unique())
    seen = weeks.sort("week")["client_id"]
    assert weeks["week"].min() == 0
    assert 0.55 * seen[0] > seen[1] > seen[3] > seen[6] > 0.05 * seen[0]


def test_the_sample_shows_off_what_the_settings_do(demo):
    assert set(demo.table("trash")["system.status"]) == {1, 2, 4}
    kept = demo.table("hits")
    assert kept.filter("user_agent.is_crawler").height == 3 * 60
    assert set(kept.filter(~pl.col("user_agent.is_crawler"))["user_agent.os"].is_null()) == {False}
    assert demo.table("profiles").filter(pl.col("profile_id") != pl.col("client_id")).height > 10
    sessions = demo.table("sessions")
    assert set(sessions["channel_group"]) >= {"Direct", "Organic Search", "Paid Search", "Email", "Referral"}
    assert set(sessions["plan"]) == {"free", "pro", "team"}
    assert demo.table("clients_last_seen")["days_since_purchased"].count() > 0


@needs_shared_data
def test_mozillas_example_queries_run_as_written(demo):
    page = (SHARED.parent / "background" / "clients-last-seen.txt").read_text()
    dau, wau = (
        query(sql, demo.config) for sql in re.findall(r"^SELECT\n.*?\n\n", page, re.DOTALL | re.MULTILINE)
    )
    daily = demo.table("clients_daily").filter(~pl.col("os").str.contains("Windows"))
    counted = daily.group_by("submission_date", "os").len().filter(pl.col("len") > 10)
    assert dau.height > 3
    assert dau.rows() == counted.sort("os", "submission_date", descending=[False, True]).rows()
    assert wau["normalized_channel"].unique(maintain_order=True).to_list() == ["beta", "nightly", "release"]

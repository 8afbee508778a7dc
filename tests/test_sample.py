import re
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import polars as pl
import pytest

from tests.support import SHARED, Project, needs_shared_data
from usage_platform.analysis.sql import query
from usage_platform.config import load_config
from usage_platform.sample import truth, world, write_sample
from usage_platform.sample.story import tell_story
from usage_platform.store import open_store

LAST_DAY = date(2026, 5, 10)
DAY = pl.col("time").dt.date().alias("day")


@pytest.fixture(scope="module")
def story():
    return tell_story(LAST_DAY)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Three days that end yesterday, built under the sample's own settings."""
    project = Project(tmp_path_factory.mktemp("demo"))
    write_sample(project.folder, datetime.now(UTC).date() - timedelta(1), days=3)
    project.config = load_config(project.folder / "usage.yaml")
    project.store = open_store(project.config)
    project.run()
    return project


def test_the_events_fill_the_days_and_end_with_the_last(story):
    a_day = story.events.filter(~pl.col("is_stray")).group_by(DAY).len().sort("day")
    assert a_day["day"].to_list() == [LAST_DAY - timedelta(age) for age in reversed(range(70))]
    assert 1500 < a_day["len"].mean() < 2500


def test_a_seed_fixes_the_story():
    first, again, other = (tell_story(LAST_DAY, days=2, seed=seed).events for seed in (1, 1, 2))
    assert first.equals(again)
    assert not set(first["device_id"]) & set(other["device_id"])


def test_weekends_are_quieter(story):
    active = truth.daily_active(story)
    weekend, week = (active.filter((pl.col("day").dt.weekday() > 5) == side) for side in (True, False))
    assert weekend["people"].mean() < 0.75 * week["people"].mean()


def test_the_story_holds_every_trap(story):
    events = story.events
    users = events.filter(sender="web").group_by("device_id").agg(pl.col("user_id").drop_nulls().n_unique())
    assert (users["user_id"] > 1).sum() > 10
    assert events.filter("is_repeat").height > 10
    assert events.filter(pl.col("amount") < 0).height > 10
    assert events.filter(pl.col("received").dt.date() > DAY, sender="app").height > 10
    assert events.filter(pl.col("device_time") != pl.col("time")).height > 10
    assert events["person"].drop_nulls().n_unique() > truth.people(story) + 10


def test_the_planted_effects_can_be_found():
    story = tell_story(LAST_DAY, days=30, size=5)
    counts = list(truth.funnel(story).values())
    planted = [world.STARTS_SIGNUP, world.FINISHES_SIGNUP, world.WRITES_A_NOTE]
    assert [after / before for before, after in pairwise(counts[:4])] == pytest.approx(planted, abs=0.02)
    bought = {variant: bought / total for variant, total, bought in truth.experiment(story).rows()}
    expected = {name: share * world.WRITES_A_NOTE for name, share in world.BUYS_AFTER_A_NOTE.items()}
    assert bought == pytest.approx(expected, abs=0.025)


def test_the_sample_shows_off_what_the_settings_do(demo):
    assert set(demo.table("trash")["system.status"]) == {1, 2, 4}
    kept = demo.table("hits")
    assert kept.filter("user_agent.is_crawler").height == 3 * 60
    assert set(kept.drop_nulls("session.id")["user_agent.os"].is_null()) == {False}
    assert demo.table("profiles").filter(pl.col("profile_id") != pl.col("client_id")).height > 10
    sessions = demo.table("sessions")
    assert set(sessions["channel_group"]) >= {"Direct", "Organic Search", "Paid Search", "Email", "Referral"}
    assert set(sessions["plan"]) == {"free", "pro", "team", None}
    assert demo.table("passive_daily")["revenue"].sum() > 0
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

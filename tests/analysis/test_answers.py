"""The analyses and views against the plain reference, for clients, people and accounts."""

import re
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests import support
from tests.analysis.journeys import FIRST, LAST, SETTINGS, Journeys, origin
from tests.analysis.reference import DAY
from usage_platform.analysis import (
    active_users,
    attribution,
    cohort_revenue,
    funnel,
    pages,
    query,
    retention,
    revenue,
)
from usage_platform.analysis.history import History
from usage_platform.analysis.scope import Scope

MODELS = ("first", "last", "last-non-direct", "linear")


def assert_cells(frame, keys, values, expected):
    found = {row[: len(keys)]: row[len(keys) :] for row in frame.select(*keys, *values).rows()}
    assert len(found) == frame.height > 1
    assert found == {key: pytest.approx(cell, abs=1e-5) for key, cell in expected.items()}


@pytest.mark.parametrize(
    ("split", "unit", "by", "where"),
    [("week", "week", [], None), ("month", "day", ["first_source"], "sample_id < 70")],
)
def test_revenue_is_the_references_and_adds_up(world, truth, split, unit, by, where):
    scope = Scope(world[1], {"level": truth.level, "by": by, "where": where})
    answer = cohort_revenue.answer(scope, split, unit)
    expected = truth.revenue(split, unit, by, lambda traits: not where or traits["sample_id"] < 70)
    values = ["total", "payers", "revenue", "cumulative_per_user"]
    assert_cells(answer.frame, ["cohort", *by, "period"], values, expected)
    left_out = [float(re.search(r": (\S+)", line)[1].replace(",", "")) for line in answer.left_out]
    whole = sum(hit.revenue for hit in truth.hits)
    assert answer.frame["revenue"].sum() + sum(left_out) == pytest.approx(whole)
    assert any("of no account" in line for line in answer.left_out) == (truth.level == "account")


def test_days_without_the_narrow_tables_give_the_same_answers(world, truth):
    def answers(history):
        options = {"config": history, "level": truth.level}
        return [
            funnel(["pageview", "pageview", "purchase"], window="36h", **options),
            revenue(cohorts="week", unit="day", start=FIRST + DAY * 2, **options),
            attribution("purchase", **options),
        ]

    older = History(world[1].config)
    for record in older.state.days.values():
        del record.rows["event_times"], record.rows["profile_moves"]
    for ours, theirs in zip(answers(world[1]), answers(older), strict=True):
        assert_frame_equal(ours, theirs)
        assert ours.answer.left_out == theirs.answer.left_out


@pytest.mark.parametrize("model", MODELS)
def test_attribution_is_the_references_and_adds_up(truth, options, model):
    frame = attribution("event IN ('purchase', 'renewal')", model=model, window="3d", **options)
    conversions = [hit for hit in truth.hits if hit.order and not hit.is_repeat]
    expected = truth.attribution(lambda hit: hit.order, model, DAY * 3)
    assert_cells(frame, ["channel_group"], ["conversions", "revenue"], expected)
    assert ("(unattributed)",) in expected
    totals = (len(conversions), sum(hit.revenue for hit in conversions))
    assert frame.select("conversions", "revenue").sum().row(0) == pytest.approx(totals)


@pytest.fixture(scope="module")
def without_passive(travelled, tmp_path_factory):
    hits = [replace(hit) for hit in travelled[0] if hit.is_active]
    project = support.Project(tmp_path_factory.mktemp("active"), **SETTINGS)
    project.run(*(hit.delivered() for hit in hits))
    return hits, project.config


@pytest.mark.parametrize("level", ["client", "profile", "account"])
@pytest.mark.parametrize(("window", "by"), [(3, "channel_group"), (0.01, "channel_group"), (3, "source")])
def test_without_passive_hits_only_a_long_window_is_sure_of_a_session(without_passive, level, window, by):
    hits, config = without_passive
    frame = attribution("purchase", window=DAY * window, by=by, level=level, config=config)
    truth = Journeys(hits, level)
    expected = truth.attribution(lambda hit: hit.event == "purchase", "last-non-direct", DAY * window, [by])
    assert_cells(frame, [by], ["conversions", "revenue"], expected)


@pytest.mark.parametrize("devices", ["abc", "cab", "bca"])
def test_of_a_persons_sessions_at_one_instant_the_lowest_client_is_first(tmp_path, devices):
    project = support.Project(tmp_path, load={"stitching": [{"key": "user_id"}]})
    page = {"event": "pageview", "ids__user_id": "u"}
    visits = (
        support.hit(name, 2, page__url__raw=f"https://shop.test/?utm_source={name}", **page)
        for name in devices
    )
    project.run(support.hit(devices[0], 1, **page), *visits, support.hit("b", 2, "12:05", event="paid"))
    for model, source in {"first": "a", "last": "c"}.items():
        frame = attribution("paid", model=model, window="1h", by="source", config=project.config)
        assert frame["source"].to_list() == [source]


def test_attribution_by_the_session_and_the_user(truth, options):
    by = ["source", "os", "first_source", "hits"]
    frame = attribution("renewal", model="linear", window="720m", by=by, sample="0-79", **options)
    expected = truth.attribution(
        lambda hit: hit.event == "renewal",
        "linear",
        timedelta(hours=12),
        by,
        lambda traits: traits["sample_id"] is not None and traits["sample_id"] < 80,
    )
    assert_cells(frame, by, ["conversions", "revenue"], expected)


def test_pages_are_the_references(truth, options):
    values = ["views", "users", "entrances", "exits", "median_seconds"]
    assert_cells(pages(**options), ["path"], values, truth.pages())
    first, last = FIRST + DAY * 6, LAST - DAY * 2
    frame = pages(start=first, end=last, by="os", where="hits > 1", **options)
    expected = truth.pages(first, last, ["os"], lambda traits: traits["hits"] > 1)
    assert_cells(frame, ["path", "os"], values, expected)


def test_a_dimension_holds_for_a_passive_conversion(world):
    for level in ("client", "profile"):
        frame = attribution("renewal", by="plan", config=world[1], level=level)
        expected = Journeys(world[0], level).attribution(lambda hit: not hit.is_active, "last", DAY, ["plan"])
        assert_cells(frame, ["plan"], ["conversions", "revenue"], expected)


def test_active_users_are_the_references(truth, options):
    frame = active_users(by="first_source", **options)
    expected = truth.active_users(by=["first_source"])
    assert_cells(frame, ["submission_date", "first_source"], ["dau", "wau", "new"], expected)
    frame = active_users(usage="paid", **options).filter(pl.col("mau") > 0)
    expected = truth.active_users(lambda hit: hit.revenue > 0)
    assert_cells(frame, ["submission_date"], ["dau", "wau", "new"], expected)


def test_retention_is_the_references(truth, options):
    def first(test):
        return lambda hits: next((hit.day for hit in hits if test(hit)), None)

    def pooled(frame):
        return frame.group_by("first_source", "period").agg(pl.sum("total", "retained"))

    for anchor, test in [
        ({"anchor": "first-seen"}, lambda hit: hit.is_active),
        ({"event": "renewal"}, lambda hit: not hit.is_active and not hit.is_repeat),
    ]:
        frame = pooled(retention(unit="day", by="source", **anchor, **options))
        expected = truth.retention(first(test), ["first_source"])
        assert_cells(frame, ["first_source", "period"], ["total", "retained"], expected)


def test_page_views_are_the_references(world):
    rows = query("SELECT * EXCEPT (session_id) FROM page_views", world[1].config).rows()
    expected = [
        (
            *(
                hit.day,
                hit.client,
                hit.time,
                number,
                hit.url,
                hit.url and "shop.example.com",
                hit.page,
                seconds,
            ),
            *(sum(each.active or 0 for each in during) or None, number == 1, seconds is None),
        )
        for hit, number, seconds, during in Journeys(world[0], "client").page_views()
    ]
    assert sorted(rows, key=lambda row: row[:4]) == sorted(expected, key=lambda row: row[:4])


def test_people_are_the_references(world):
    truth, expected = Journeys(world[0], "profile"), {}
    for person, hits in truth.by_user.items():
        days, sessions = truth.active_days(person) or [None], truth.sessions_of[person]
        ends = [*origin(sessions[0]), *origin(sessions[-1])] if sessions else [None] * 4
        team = next((hit.team for hit in reversed(hits) if hit.team not in (None, "null")), None)
        now = truth.describe(person, LAST)
        paid = pytest.approx(sum(hit.revenue for hit in hits))
        expected[person] = (days[0], days[-1], len(sessions), paid, *ends, team, now["os"], now["plan"])
    rows = query(
        """SELECT profile_id, first_seen_date, last_seen_date, sessions, IFNULL(revenue, 0), first_source,
          first_channel_group, last_source, last_channel_group, account, os, plan FROM people""",
        world[1].config,
    ).rows()
    assert len(rows) == len(expected)
    assert {row[0]: row[1:] for row in rows} == expected


def test_weeks_begin_on_week_start_and_part_weeks_are_marked(world, command):
    config = world[1].config
    weeks = retention(cohorts="week", unit="day", brackets="1", config=config)
    # The tables begin on a Monday and end on a Tuesday, whose day 1 is not over.
    sundays = [FIRST - DAY, FIRST + DAY * 6, FIRST + DAY * 13]
    assert weeks.select("cohort", "cohort_days", "is_partial").rows() == [
        (sundays[0], 6, True),
        (sundays[1], 7, False),
        (sundays[2], 2, True),
    ]
    shown = command(world[1], "retention", "--cohorts", "week", "--unit", "day", "--period", 1).stdout
    assert re.findall(r"part: (\d) of 7 days", shown) == ["6", "2"]
    baseline = retention(anchor="baseline", unit="day", brackets="7", config=config)
    assert baseline["cohort"].to_list() == [sundays[1]]

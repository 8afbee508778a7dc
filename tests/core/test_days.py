"""Which days are built, which rows wait or are rejected, and what changed settings do."""

import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from tests.core.checks import day, ledger_of, rows
from tests.support import Project, assert_same_tables, at, hit
from usage_platform.config import Config
from usage_platform.core.days import DAY
from usage_platform.core.errors import ConfigError
from usage_platform.deliveries.rejections import judge_rejections
from usage_platform.pipeline.plan import find_first_day, make_plan
from usage_platform.pipeline.status import quiet_sources, unusual_days
from usage_platform.store.state import TOO_EARLY, TOO_FAR_AHEAD


def ago(**span):
    return {"client_id": "a", "tstamp": datetime.now(UTC) - timedelta(**span)}


@pytest.fixture
def midday_zone():
    """A zone in which the day does not change while a test runs."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+}"


@pytest.mark.parametrize(
    ("rows_by_days_back", "first"),
    [
        ({20_000: 1, 0: 100}, 0),
        ({20_000: 1, 0: 99}, 20_000),
        ({20_000: 1, 19_999: 1, 9000: 1, 5: 1, 0: 400}, 5),
        ({300: 1, 0: 1000}, 300),
        ({20_000: 1, 400: 50, 0: 1000}, 400),
        ({0: 1, -500: 1000}, 0),
    ],
)
def test_the_first_day_leaves_out_a_few_wrong_clocks(rows_by_days_back, first):
    inputs = {day(1) - DAY * back: {"file": count} for back, count in rows_by_days_back.items()}
    assert find_first_day(Config(), inputs, today=day(1)) == day(1) - DAY * first


def test_a_wrong_clock_that_came_first_leaves_no_trace(project):
    project.run({"client_id": "a", "tstamp": datetime(2001, 1, 1, tzinfo=UTC)})
    project.run(*[hit("a")] * 100)
    assert rows(project, "clients_last_seen", "submission_date", "first_seen_date") == [(1, 1)]
    assert rows(project, "sessions", "session_number") == [1]
    assert rows(project, "rejected", "file", "reason") == [("inbox/001.ndjson", TOO_EARLY)]
    assert ledger_of(project).hits == 100


def test_first_day_moves_both_ways(project):
    project.deliver(hit("a", 1, "23:50"), hit("a", 2, "00:10"))
    for first, sessions, rejected in ((2, [(2, 1)], 1), (0, [(1, 2)], 0), (2, [(2, 1)], 1), (3, [], 2)):
        project.configure(first_day=str(day(first)))
        project.run()
        assert rows(project, "sessions", "session_date", "hits") == sessions
        assert ledger_of(project).rejected == rejected


def test_rows_without_a_day_are_rejected_and_the_rest_built(project):
    project.run(hit("a"), {"client_id": "b", "tstamp": "teatime"}, {"client_id": "c"}, ago(hours=-49))
    rejected = rows(project, "rejected", "row_number", "file", "reason", "text")
    assert [row[:2] for row in rejected] == [(number, "inbox/001.ndjson") for number in (2, 3, 4)]
    assert "teatime" in rejected[0][3]
    assert rejected[2][2] == TOO_FAR_AHEAD
    assert (ledger_of(project).hits, project.plan().days) == (1, [day(1)])


def test_a_row_ahead_of_the_clock_is_judged_anew(project):
    project.run(ago(hours=-49))
    assert ledger_of(project).rejected == 1
    judge_rejections(project.store, project.store.state.read(), now=datetime.now(UTC) + timedelta(hours=26))
    assert (ledger_of(project).rejected, ledger_of(project).unfinished) == (0, 1)


def test_only_finished_days_are_built_unless_end_date_says_so(project, midday_zone):
    project.configure(timezone=midday_zone)
    project.run(ago(days=1), ago(minutes=2), ago(hours=-20))
    assert (ledger_of(project).hits, ledger_of(project).unfinished) == (1, 2)
    project.configure(timezone=midday_zone, task={"end_date": "today +1 days"})
    project.run()
    project.run(ago(minutes=1))
    assert rows(project, "sessions", "session_number", "hits") == [(1, 1), (2, 2)]
    assert ledger_of(project).unfinished == 1


def test_end_date_is_exclusive_and_drops_no_built_day(project):
    project.deliver(*(hit("a", number) for number in (1, 2, 3)))
    for end, built in ((2, [1]), (4, [1, 2, 3]), (2, [1, 2, 3])):
        project.configure(task={"end_date": str(day(end))})
        project.run()
        assert rows(project, "clients_daily", "submission_date") == built
        assert ledger_of(project).waiting == 3 - len(built)


def test_a_day_becomes_stale_when_it_is_over(project, midday_zone):
    project.configure(timezone=midday_zone)
    project.run(ago(minutes=1))
    assert not project.plan().has_work
    assert len(make_plan(project.store, project.store.state.read(), datetime.now(UTC) + DAY).stale) == 1


def test_hits_before_start_date_wait_for_a_redo(project, cli):
    project.configure(task={"start_date": str(day(2))})
    project.run(hit("a", 1), hit("a", 2))
    project.deliver(hit("late", 1), hit("late", 2))
    assert f"usage-platform redo {day(1)}" in cli("run").err
    assert rows(project, "clients_daily", "submission_date", "client_id") == [(1, "a"), (2, "a"), (2, "late")]
    assert ledger_of(project).too_late == 1
    assert "1 too late for task.start_date" in cli("status").out
    assert cli("redo", day(1)).code == 0
    assert set(rows(project, "clients_daily", "first_seen_date")) == {1}
    assert ledger_of(project).waiting == 0


@pytest.mark.parametrize("missing", [0, 2, 4])
def test_start_date_holds_back_no_day_that_is_unbuilt_or_empty(project, missing):
    project.configure(task={"start_date": "today -3 days"})
    project.run(hit("a", 1), hit("a", 3))
    project.run(hit("a", missing))
    days = sorted([1, 3, missing])
    assert rows(project, "sessions", "session_date", "session_number") == list(
        zip(days, (1, 2, 3), strict=True)
    )


def test_changed_settings_apply_from_then_on_and_run_names_the_redo(project, cli):
    project.run(hit("a", 1, country="XX"), hit("b", 1))
    project.configure(transforms=[{"type": "filter", "field": "country", "values": ["XX"]}])
    project.deliver(hit("a", 2, country="XX"))
    assert f"usage-platform redo {day(1)}" in cli("run").err
    assert rows(project, "trash", "submission_date") == [2]
    assert "other settings" in cli("status").out
    assert "other settings" not in cli("redo", day(1)).err
    assert rows(project, "trash", "submission_date") == [1, 2]


def test_settings_that_shape_no_table_ask_for_no_redo(project, cli):
    project.run(hit("a"))
    project.configure(engine={"shards": 2}, sessions={"timeout_minutes": 30}, task={"start_date": "today"})
    assert "redo" not in cli("run").err


def test_a_new_usage_column_is_null_until_its_days_are_covered(project):
    project.run(hit("a", 1, event="purchase"))
    project.configure(clients={"usage": {"bought": "event = 'purchase'"}})
    project.run(hit("a", 2, event="purchase"), hit("a", 28))
    project.run(hit("a", 30, event="purchase"))
    found = rows(project, "clients_last_seen", "submission_date", "days_bought_bits", "days_since_bought")
    assert found == [*((n, None, None) for n in range(1, 29)), (29, 1 << 27, 27), (30, 1, 0)]


def test_columns_can_come_and_go_without_a_rebuild(project):
    fields = {"ids__email": "a@x", "plan": "paid"}
    project.run(hit("a", 1, "23:50", **fields))
    project.configure(
        clients={"dimensions": ["properties.plan"], "usage": {"paid": "properties.plan = 'paid'"}},
        load={"ids": ["email"], "stitching": [{"key": "email"}]},
        retention={"by": ["plan"]},
    )
    project.run(hit("a", 2, "00:10", **fields), hit("b", 2, "23:50", **fields))
    project.configure()
    project.run(hit("b", 3, "00:10", **fields))
    assert rows(project, "clients_daily", "submission_date", "plan") == [
        (1, None),
        (2, "paid"),
        (2, "paid"),
        (3, None),
    ]
    assert rows(project, "profiles", "submission_date", "profile_id") == [(1, "a"), (2, "a"), (2, "a")]
    assert rows(project, "sessions", "hits") == [2, 2]


def test_a_changed_time_zone_is_refused_until_reset(project, cli, tmp_path):
    hits = [hit("a", 1, "15:30"), hit("a", 1, "16:30")]
    project.run(*hits)
    project.configure(timezone="Asia/Singapore")
    for words in (
        ["run"],
        ["redo", day(1)],
        ["withdraw", "001.ndjson", "-y"],
        ["forget", "--client=a", "-y"],
    ):
        refusal = cli(*words)
        assert (refusal.code, "usage-platform reset" in refusal.err) == (2, True)
    assert cli("reset", "--yes").code == 0
    clean = Project(tmp_path / "clean", timezone="Asia/Singapore")
    clean.run(*hits)
    assert_same_tables(project, clean)


def test_a_deleted_day_is_built_again(project):
    project.run(hit("a", 1), hit("a", 2))
    shutil.rmtree(project.folder / "warehouse" / "sessions" / str(day(1)))
    project.run()
    assert rows(project, "sessions", "session_number") == [1, 2]


def test_old_hits_move_to_the_long_term_table_and_late_ones_follow(project):
    project.configure(load={"table_id_longterm": "old"})
    project.run(hit("a"))
    project.run(hit("b"))
    assert project.table("hits").is_empty()
    assert rows(project, "hits_longterm", "client_id") == rows(project, "hits_all", "client_id") == ["a", "b"]


def test_an_odd_volume_and_a_quiet_source_are_noticed(project):
    project.configure(task={"end_date": str(day(2))})
    project.run(*[hit("a", 1)] * 100, *[hit("a", 8)] * 30, *[hit("a", 9)] * 400)
    assert unusual_days(project.plan(), [day(1), day(8), day(9)]) == {day(8): (30, 100)}
    state, name = project.store.state.read(), project.config.sources[0].name
    assert quiet_sources(state, [name], today=day(11)) == {}
    assert quiet_sources(state, [name], today=day(12)) == {name: day(9)}


def test_filters_and_selection(project):
    project.configure(
        transforms=[
            {"type": "filter_regexp", "field": "page.url.raw", "values": ["shop"], "exclude": False},
            {"type": "filter", "field": "country", "values": ["XX"]},
        ],
        load={"site_id": "shop", "where": [{"field": "event", "operator": "!=", "value": "ping"}]},
    )
    own = {"site_id": "shop", "page__url__raw": "https://shop.test/"}
    project.run(
        hit("kept", **own),
        hit("other site", site_id="blog", country="XX"),
        hit("not selected", **own, event="ping"),
        hit("no url", site_id="shop", country="XX"),
        hit("filtered", **own, country="XX"),
        hit("null", **own, country="XX"),
    )
    assert rows(project, "trash", "system.status", "client_id") == [
        (1, "filtered"),
        (2, "no url"),
        (3, "null"),
    ]
    expected = [("kept", 1), ("not selected", None), ("other site", None)]
    assert rows(project, "hits", "client_id", "session.number") == expected
    assert rows(project, "profiles", "client_id") == rows(project, "clients_daily", "client_id") == ["kept"]


def test_a_time_in_a_filter_is_local(project):
    project.configure(
        timezone="Asia/Singapore", transforms=[{"field": "tstamp", "values": [f"{day(1)} 20:00:00"]}]
    )
    project.run(hit("a", 1, "12:00"), hit("a", 1, "20:00"))
    assert rows(project, "trash", "tstamp") == [at(1, "12:00")]


def test_raw_hits_holds_every_row_of_a_built_day(project):
    project.run(hit("a", hit_id="h"), hit("a", hit_id="h"), hit(None, 2, plan="free"))
    raw = project.table("raw_hits")
    assert raw.select(pl.len(), pl.count("client_id", "properties.plan")).row(0) == (3, 2, 1)
    assert raw["submission_date"].max() == date(2026, 3, 3)


def test_decades_without_a_hit_are_refused_until_first_day_is_set(project):
    project.deliver({"client_id": "a", "tstamp": datetime(1970, 1, 2, tzinfo=UTC)}, hit("b"))
    with pytest.raises(ConfigError, match=f"set first_day: {day(1)}"):
        project.run()
    project.configure(first_day=day(1))
    project.run()
    assert rows(project, "clients_daily", "client_id") == ["b"]


def test_a_deleted_shard_is_built_again(project):
    project.configure(engine={"shards": 2})
    project.run(*map(hit, "abcdefgh"))
    Path(project.store.tables.files("sessions")[day(1)][0]).unlink()
    assert project.plan().stale == [day(1)]
    project.run()
    assert project.table("sessions").height == 8


def test_a_reset_block_applies_a_changed_time_zone(project, cli):
    project.run(hit("a", 1, "23:00"))
    project.configure(timezone="Asia/Tokyo", deduplicate={"type": "reset"})
    cli("run")
    assert rows(project, "clients_daily", "submission_date") == [2]

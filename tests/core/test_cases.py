"""Small inputs that users of other tools reported wrong results for, and their siblings."""

import hashlib
from datetime import timedelta

import polars as pl
import pytest

from tests.core.checks import day, ledger_of, rows
from tests.support import Project, assert_same_tables, at, hit
from usage_platform.deliveries.intake import take_in

STITCHING = {"stitching": [{"key": "email"}, {"key": "account"}], "ids": ["email"]}
CAMPAIGN = "https://shop.test/?utm_source=mail&utm_medium=email&utm_campaign="


def every(minutes, start, count):
    return [{"client_id": "a", "tstamp": start + timedelta(minutes=minutes * n)} for n in range(count)]


def people(project):
    return {client: profile for _, client, profile in rows(project, "profiles", *PROFILE_LOG)}


PROFILE_LOG = ("submission_date", "client_id", "profile_id")


@pytest.mark.parametrize("after_midnight_first", [False, True])
def test_a_session_goes_on_past_midnight_and_across_runs(project, after_midnight_first):
    hits = every(20, at(1, "21:00"), 16)
    for part in sorted([hits[:9], hits[9:]], key=len, reverse=not after_midnight_first):
        project.run(*part)
    assert rows(project, "sessions", "session_date", "hits", "duration_seconds") == [(1, 16, 5 * 3600)]
    assert rows(project, "clients_daily", "submission_date", "sessions_started") == [(1, 1), (2, 0)]
    assert len(set(rows(project, "hits", "session.id"))) == 1


def test_a_gap_of_exactly_the_timeout_starts_a_session(project):
    project.run(hit("a", 1, "23:40"), hit("a", 2, "00:10"), hit("a", 2, "00:39:59.999999"))
    assert rows(project, "sessions", "session_number", "hits") == [(1, 1), (2, 2)]


def test_numbers_go_on_over_days_without_hits(project):
    for number in (1, 2, 10):
        project.run(hit("a", number))
    assert rows(project, "sessions", "session_date", "session_number") == [(1, 1), (2, 2), (10, 3)]
    since_seen = rows(project, "clients_last_seen", "submission_date", "days_since_seen")
    assert since_seen == [(1, 0), *((n, n - 2) for n in range(2, 10)), (10, 0)]


def test_a_client_back_after_28_days_is_resurrected_and_not_new(project):
    project.run(hit("a", 1), hit("a", 30))
    columns = ("submission_date", "days_seen_bits", "is_new_or_resurrected_v3", "first_seen_date")
    assert rows(project, "clients_last_seen", *columns)[-2:] == [(28, 1 << 27, False, 1), (30, 1, True, 1)]
    assert rows(project, "sessions", "session_number") == [1, 2]


def test_running_again_changes_nothing(project, tmp_path):
    once = Project(tmp_path / "once")
    once.run(hit("a"))
    project.run(hit("a"))
    project.run()
    assert project.run(hit("a")).repeated == ["inbox/002.ndjson"]
    assert_same_tables(project, once, ("hits", "trash", "sessions", "profiles", "clients_last_seen"))


def test_a_late_hit_joins_two_sessions_and_renumbers_the_next(project):
    project.run(hit("a", 1, "10:00"), hit("a", 1, "10:50"), hit("a", 2))
    columns = ("session_date", "session_number", "hits")
    assert rows(project, "sessions", *columns) == [(1, 1, 1), (1, 2, 1), (2, 3, 1)]
    project.run(hit("a", 1, "10:25"))
    assert rows(project, "sessions", *columns) == [(1, 1, 3), (2, 2, 1)]
    assert rows(project, "hits", "session.number") == [1, 1, 1, 2]


def test_a_late_first_hit_gives_the_session_its_start_and_campaign(project):
    project.run(hit("a", 1, "10:10", page__url__raw="https://shop.test/cart"))
    project.run(hit("a", 1, "10:00", page__url__raw=CAMPAIGN + "spring"))
    assert rows(project, "sessions", "start_tstamp", "campaign") == [(at(1, "10:00"), "spring")]


def test_two_campaigns_at_one_instant_make_one_session(project):
    project.configure(sessions={"split_on_campaign": True})
    pages = [("10:00", "one"), ("10:00", "two"), ("10:05", "two")]
    project.run(*(hit("a", 1, time, page__url__raw=CAMPAIGN + name) for time, name in pages))
    assert rows(project, "sessions", "session_number", "campaign", "hits") == [(1, "one", 2), (2, "two", 1)]


def test_logging_in_does_not_split_a_session(project):
    project.configure(load=STITCHING)
    project.run(hit("a", 1, "10:00"), hit("a", 1, "10:01", ids__email="a@x"))
    assert rows(project, "sessions", "hits") == [2]


@pytest.mark.parametrize("urls", ["xy", "yx"])
def test_events_at_one_instant_are_ordered_by_content(project, urls):
    project.run(*(hit("a", page__url__raw=url) for url in urls))
    assert rows(project, "sessions", "hits", "entry_url", "exit_url") == [(2, "x", "y")]


def test_a_repeated_hit_id_counts_once(project):
    project.run(hit("a", 1, "10:01", hit_id="h"), hit("a", 1, "10:02", hit_id="h"))
    project.run(hit("a", 1, "10:00", hit_id="h"))
    assert rows(project, "hits", "tstamp") == [at(1, "10:00")]
    assert rows(project, "trash", "system.status") == [4, 4]


def test_a_hit_id_is_no_duplicate_for_another_client_or_day(project):
    project.run(hit("a", 1, hit_id="h"), hit("b", 1, hit_id="h"), hit("a", 2, hit_id="h"))
    assert ledger_of(project).hits == 3


def test_a_grown_log_counts_once(project):
    project.run(hit("a"), hit("a"))
    project.run(hit("a"), hit("a"), hit("a"), hit("b", only_here="yes"))
    assert rows(project, "hits", "client_id") == ["a", "a", "a", "b"]
    assert rows(project, "trash", "system.status") == [4, 4]


def test_placeholders_link_nobody_and_are_not_listed(project):
    project.configure(load=STITCHING)
    hashes = [hashlib.sha256(b"").hexdigest(), hashlib.md5(b"undefined").hexdigest().upper()]
    values = ["None", "[object Object]", " NULL ", "00000000-0000-0000-0000-000000000000", "0", *hashes]
    project.run(*(hit(f"{n}-{value}x", ids__email=value) for value in values for n in range(3)))
    assert len(set(people(project).values())) == 3 * len(values)
    assert project.table("profiles")["ids.email"].list.len().sum() == 0


def test_profiles_join_over_keys_and_runs_under_the_oldest_client(project):
    project.configure(load=STITCHING)
    project.run(
        hit("D", 1),
        hit("A", 2, ids__email="ab"),
        hit("B", 2, ids__email="ab", ids__account="bc"),
        hit("C", 2, ids__account="bc"),
    )
    assert people(project) == dict.fromkeys("ABC", "A") | {"D": "D"}
    project.run(hit("C", 3, ids__account="cd"), hit("D", 3, ids__account="cd"))
    assert people(project) == dict.fromkeys("ABCD", "D")


def test_one_value_under_two_keys_or_a_key_switched_off_links_nobody(project):
    project.configure(load={"stitching": [*STITCHING["stitching"], {"key": "ga", "include": False}]})
    project.run(hit("a", ids__email="7", ids__ga="g"), hit("b", ids__account="7", ids__ga="g"))
    assert people(project) == {"a": "a", "b": "b"}


def test_days_begin_in_the_projects_time_zone(project):
    project.configure(timezone="Asia/Singapore")
    project.run(hit("a", 1, "15:30"), hit("a", 1, "16:30"))
    assert rows(project, "clients_last_seen", "submission_date", "days_seen_bits") == [(1, 0b1), (2, 0b11)]


def test_a_phone_called_bot_and_a_missing_agent_are_people(project):
    phone = (
        "Mozilla/5.0 (Linux; Android 10; CUBOT X30) AppleWebKit/537.36 Chrome/120.0.0.0 Mobile Safari/537.36"
    )
    agents = {"phone": phone, "bare": None, "app": "okhttp/4.12.0", "crawler": "Googlebot/2.1"}
    project.run(*(hit(client, user_agent__raw=agent) for client, agent in agents.items()))
    assert rows(project, "clients_daily", "client_id") == ["app", "bare", "phone"]
    assert ("crawler", None) in rows(project, "hits", "client_id", "session.id")


def test_every_bit_pattern_shifts_over_an_absent_day(project):
    project.run(*(hit("a", number, active_seconds=4) for number in (1, 2, 4) for _ in range(10)))
    bits = project.table("clients_last_seen").filter(submission_date=day(4)).select(pl.col("^.*_bits$"))
    assert bits.row(0) == (0b1101,) * 6


def test_a_client_is_in_its_cohort_once_under_its_first_os(project):
    project.run(*(hit("a", n, user_agent__os=os) for n, os in ((1, "iOS"), (2, "Linux"), (14, "Android"))))
    found = rows(project, "retention", "dimension", "kind", "value", "total_clients", "n_week_clients")
    assert [row[1:] for row in found if row[0] == "os"] == [("existing", "Linux", 1, 1), ("new", "iOS", 1, 1)]


def test_a_week_has_a_row_once_it_is_over_even_if_nobody_came(project):
    project.run(hit("a", 1), hit("b", 10), hit("b", 13))
    assert project.table("retention").is_empty()
    project.run(hit("b", 14))
    assert set(rows(project, "retention", "anchor_date", "period", "retention")) == {(1, 1, 0)}


def test_an_endless_visit_is_cut_every_second_midnight(project):
    project.run(*every(1, at(1, "00:00"), 5 * 1440))
    assert rows(project, "sessions", "session_date", "hits") == [(1, 2880), (3, 2880), (5, 1440)]


def test_unquoted_filter_values_match_as_typed(project):
    (project.folder / "usage.yaml").write_text(
        "transforms:\n  - {type: filter, field: app_version, values: [NO, 010, 1.10]}\n"
    )
    project.deliver(
        *(hit("a", app_version=text) for text in ("NO", "010", "1.10", "false", "8", "10", "1.1"))
    )
    project.reload()
    project.run()
    assert rows(project, "trash", "app_version") == ["010", "1.10", "NO"]


def test_later_days_launched_first_build_the_first_day_too(project):
    project.deliver(*(hit("a", number) for number in (1, 2, 3, 4)))
    take_in(project.store, print)
    assert project.build([day(2), day(3)]) == [day(1), day(2), day(3)]
    assert rows(project, "sessions", "session_number") == [1, 2, 3]
    assert project.plan().stale == [day(4)]


def test_building_a_day_again_keeps_what_the_next_added_to_its_sessions(project):
    project.run(hit("a", 1, "23:50"), hit("a", 2, "00:10"), hit("a", 2, "23:50"), hit("a", 3, "00:10"))
    for number in (2, 1, 3):
        assert project.build([day(number)]) == [day(number)]
        assert rows(project, "sessions", "hits") == [2, 2]


def test_an_unknown_country_has_no_vote(project):
    project.run(hit("a", country="NO"), *[hit(client, country="??") for client in "aab"])
    assert rows(project, "clients_daily", "client_id", "country") == [("a", "NO"), ("b", None)]


def test_quotients_are_exact_however_many_rows_there_are(project):
    seconds = [5 * n + 0.001 for n in range(20)]
    project.run(*(hit(f"c{n}", active_seconds=each) for n, each in enumerate(seconds)))
    assert rows(project, "sessions", "active_seconds") == seconds
    assert rows(project, "clients_daily", "active_hours_sum") == [ticks / 720 for ticks in range(1, 21)]


def test_absurd_amounts_are_rejected_and_stop_no_run(project):
    absurd = [{"revenue": 1e300}, {"revenue": "NaN"}, {"active_seconds": 1e300}, {"active_seconds": -5}]
    project.run(hit("a", revenue=2.5), *(hit("b", **fields) for fields in absurd))
    assert ledger_of(project).taken_in == 5
    assert rows(project, "clients_daily", "client_id", "revenue")[0] == ("a", 2.5)

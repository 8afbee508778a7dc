import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.analysis.reference import DAY, FIRST, LAST
from usage_platform.analysis import active_users
from usage_platform.core.errors import UsageError

COUNTS = ("dau", "wau", "mau", "new", "returning", "resurrected", "dormant")
USAGES = {
    "seen": lambda state: True,
    "bought": lambda state: state["used_bought"],
    "days_visited_5_uri_bits": lambda state: state["pageviews"] >= 5,
}


def cells(frame, *by):
    return {
        (row["submission_date"], *(row[name] for name in by)): {
            name: row[name] for name in COUNTS if row[name]
        }
        for row in frame.to_dicts()
    }


@pytest.mark.parametrize("usage", USAGES)
def test_counts_equal_the_reference(project, reference, usage):
    frame = active_users(config=project.config, level=reference.level, usage=usage, by="os,plan", start=FIRST)
    assert cells(frame, "os", "plan") == reference.active_users(FIRST, LAST, USAGES[usage], ["os", "plan"])
    assert all(frame[name].sum() for name in COUNTS)


@pytest.mark.parametrize("start", [FIRST, FIRST + DAY * 30])
def test_all_users_in_one_group_equal_the_reference(project, reference, start):
    frame = active_users(config=project.config, level=reference.level, start=start)
    assert cells(frame) == reference.active_users(start, LAST, USAGES["seen"])


def test_a_condition_and_a_sample_read_the_latest_day(project, reference):
    frame = active_users(config=project.config, level=reference.level, where="os = 'Linux'", sample=(0, 49))
    expected = reference.active_users(
        LAST - DAY * 27,
        LAST,
        USAGES["seen"],
        keep=lambda user: user["os"] == "Linux" and user["sample_id"] < 50,
    )
    assert cells(frame) == expected


def test_counts_equal_those_of_clients_last_seen(project):
    since = pl.col("days_since_bought")
    stored = (
        project.table("clients_last_seen")
        .filter(since.is_not_null())
        .group_by("submission_date", "os")
        .agg(dau=(since == 0).sum(), wau=(since < 7).sum(), mau=pl.len(), stickiness=(since == 0).mean())
    )
    frame = active_users(config=project.config, usage="bought", by="os", start=FIRST).filter(
        pl.col("mau") > 0
    )
    assert_frame_equal(frame.select(stored.columns), stored, check_row_order=False, check_dtypes=False)


def test_a_day_without_users_has_a_row(young, command):
    shown = command(young, "active-users", "--where", "os = 'none'", "--format", "csv").stdout
    assert shown.splitlines()[1:] == [f"2026-03-0{day},0,0,0,,0,0,0,0" for day in (2, 3, 4)]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"usage": "bougt"}, "Did you mean `bought`.*visited_5_uri"), ({"start": "2027-01-01"}, "tables cover")],
)
def test_a_wrong_question_lists_the_choices(project, options, message):
    with pytest.raises(UsageError, match=message):
        active_users(config=project.config, **options)

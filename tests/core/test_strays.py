import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests import reference
from tests.core.checks import assert_rows, day, ledger_of
from tests.reference import Rules
from tests.support import Project, hit
from usage_platform.analysis import retention
from usage_platform.pipeline.strays import find_strays

MONTH = dict.fromkeys(range(1, 31), 1000)


@pytest.mark.parametrize(
    ("hits", "early", "late"),
    [
        (MONTH, [], []),
        (MONTH | {-46: 1, 60: 1}, [-46], [60]),
        # Beyond 14 empty days a day need not be thin.
        (MONTH | {-14: 100, 45: 100}, [-14], [45]),
        (MONTH | {-13: 100, 44: 100}, [], []),
        (MONTH | {-40: 50, -39: 50, -3: 9, 0: 9}, [-40, -39, -3, 0], []),
        (MONTH | {-3: 9, -2: 10, 0: 9}, [-3], []),
        (MONTH | {-40: 151}, [], []),
        # Late ones wait only from an empty day on.
        (MONTH | {31: 2, 32: 2, 34: 2, 35: 2}, [], [34, 35]),
        # However many thin days there are, the typical day is a full one.
        (MONTH | dict.fromkeys(range(-99, 1), 1), list(range(-99, 1)), []),
        ({-46: 1, 1: 997, 60: 1}, [], []),
    ],
)
def test_which_days_are_stray(hits, early, late):
    found = find_strays({day(number): count for number, count in hits.items()})
    assert (found.early, found.late) == (tuple(map(day, early)), tuple(map(day, late)))


@pytest.mark.slow
def test_strays_change_no_other_cohort_in_any_order(tmp_path, project, cli):
    crowd = [
        hit(f"{name} {first}", first + later)
        for name in range(34)
        for first in range(1, 16)
        for later in (0, 7)
    ]
    crowd.append(hit("created before", 2, profile_creation_date=day(0)))
    clean = Project(tmp_path / "clean")
    clean.run(*crowd)

    # Among so few hits it is no stray yet, and warm-up counts from it.
    early, late = hit("early", -15), hit("late", 40)
    project.run(early, *(each for each in crowd if each["tstamp"].date() < day(22)))
    assert project.plan().strays.early == ()
    project.run(*(each for each in crowd if each["tstamp"].date() == day(22)), late)
    assert (project.plan().days[0], project.plan().days[-1]) == (day(-15), day(22))

    others = project.table("retention").filter(pl.col("anchor_date") != day(-15))
    assert_rows("retention", others, clean.table("retention").to_dicts())
    assert_rows(
        "retention",
        project.table("retention"),
        reference.tables([[early, *crowd, late]], Rules())["retention"],
    )
    for options in ({"start": day(0)}, {"start": day(0), "anchor": "first-seen"}, {"anchor": "baseline"}):
        assert_frame_equal(*(retention(config=each.config, **options) for each in (project, clean)))
    assert (ledger_of(project).stray, ledger_of(project).waiting) == (1, 1)
    status = cli("status").out
    assert f"set first_day: {day(1)}" in status
    assert f"on {day(40)}, lie after the others" in status

import random
from statistics import mean

import numpy as np
import polars as pl
import pytest

from tests.analysis.reference import DAY, days
from tests.analysis.test_retention import anchored
from tests.support import Project, hit
from usage_platform.analysis import compare
from usage_platform.analysis.cohort_members import IS_NEW
from usage_platform.analysis.comparison import differences, pooled
from usage_platform.core.errors import UsageError


@pytest.fixture(scope="module")
def confounded(tmp_path_factory):
    """Heavy users adopt `sync`, which does nothing. `tour` is dealt at random and adds 20 points."""
    rng, hits = random.Random(1), []
    for number in range(3000):
        used = rng.sample(range(1, 8), rng.choice([1, 1, 1, 2, 2, 3, 4, 5, 6, 7]))
        sync, tour = rng.random() < len(used) / 8, rng.random() < 0.5
        traits = {"properties__sync": str(sync).lower(), "properties__tour": "on" if tour else "control"}
        comes_back = rng.random() < 0.1 * len(used) + 0.2 * tour
        for day in [*used, *([rng.randint(8, 14)] if comes_back else [])]:
            hits += [hit(f"c{number}", day, f"12:{minute}", **traits) for minute in range(rng.randint(1, 2))]
    built = Project(
        tmp_path_factory.mktemp("sync"), clients={"dimensions": ["properties.sync", "properties.tour"]}
    )
    built.run(*hits)
    return built


def test_strata_remove_a_gap_that_usage_explains(confounded):
    without, adopters = compare("sync", anchor="baseline", config=confounded.config).to_dicts()
    assert (without["group"], without["difference"]) == ("false", None)
    assert adopters["difference_low"] > 0.15
    assert adopters["days_seen"] > without["days_seen"] + 2
    assert -0.06 < adopters["stratified_low"] < 0 < adopters["stratified_high"] < 0.06


def test_strata_keep_a_real_effect(confounded):
    _, toured = compare("tour", anchor="baseline", config=confounded.config).to_dicts()
    assert 0.14 < toured["stratified_low"] < 0.2 < toured["stratified_high"] < 0.26


def test_the_strata_add_up_to_the_groups(confounded):
    options = {"anchor": "baseline", "config": confounded.config, "against": True}
    strata = compare("sync", strata=True, **options)
    totals = strata.group_by("group").agg(pl.sum("total", "retained")).sort("group", descending=True)
    assert totals.rows() == compare("sync", **options).select("group", "total", "retained").rows()
    assert strata["days_seen"].is_sorted()


def test_only_an_experiment_speaks_of_effect(confounded, command):
    observed = command(confounded, "retention", "--anchor", "baseline", "--compare", "sync")
    assert observed.stdout.startswith("Existing-user retention")
    assert "association" in observed.stderr
    assert "effect" not in observed.output
    file = confounded.folder / "test.csv"
    file.write_text(
        "client_id,date,branch\n" + "".join(f"c{n},2026-03-02,{'ab'[n % 2]}\n" for n in range(99))
    )
    tested = command(confounded, "retention", "--enrolment", file, "--compare", "branch")
    assert "at random" in tested.stderr


@pytest.mark.parametrize("anchor", ["first-seen", "baseline", "event", "ids.crm"])
def test_rates_and_usage_equal_the_reference(project, reference, anchor):
    options, members, _ = anchored(anchor, reference)
    frame = compare("os", period=2, level=reference.level, config=project.config, **options)
    first, last = min(project.plan().days), max(project.plan().days)
    members = [
        m for m in members if first - DAY * 14 <= m["anchor"] <= last - DAY * 20 and not m["is_warm_up"]
    ]
    if anchor == "baseline":
        members = [m for m in members if m["anchor"] == max(other["anchor"] for other in members)]
    low, high = {"first-seen": (0, 0), "baseline": (0, 6)}.get(anchor, (-7, -1))
    assert set(frame["group"]) == {member["os"] for member in members}
    for row in frame.to_dicts():
        group = [(m, days(m["anchor"] + DAY * low, m["anchor"] + DAY * high)) for m in members]
        group = [(m, span) for m, span in group if m["os"] == row["group"]]
        usage = [reference.state(m["clients"], span) for m, span in group]
        assert row["total"] == len(group)
        assert row["retained"] == sum(
            any(14 <= (d - m["anchor"]).days <= 20 for d in m["seen"]) for m, _ in group
        )
        assert row["days_seen"] == pytest.approx(mean(len(m["seen"] & set(span)) for m, span in group))
        assert row["pageviews"] == pytest.approx(mean(each["pageviews"] or 0 for each in usage))
        assert row["active_ticks"] == pytest.approx(mean(each["ticks"] or 0 for each in usage))


def outcomes(**columns):
    return pl.DataFrame(columns).with_columns(
        pl.lit(False).alias(IS_NEW), active_ticks=0, pageviews=0, days_seen=0
    )


def test_the_differences_interval_is_newcombes():
    # Wilson's intervals are 0.6918 to 0.8770 for 56 of 70, and 0.4905 to 0.7004 for 48 of 80.
    members = outcomes(group=["a"] * 70 + ["b"] * 80, is_back=[True] * 56 + [False] * 46 + [True] * 48)
    row = differences(members, "b").filter(group="a").select("^difference.*$").row(0)
    assert row == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_the_stratified_interval_covers_the_truth_19_times_in_20():
    rng, trials, size = np.random.default_rng(2), 1000, 300
    stratum = rng.integers(0, 20, trials * size)
    adopts = rng.random(len(stratum)) < 0.1 + stratum / 25
    is_back = rng.random(len(stratum)) < 0.1 + stratum / 30 + 0.1 * adopts
    members = outcomes(group=np.where(adopts, "a", "b"), is_back=is_back, stratum=stratum)
    strata = differences(members.with_columns(trial=pl.int_range(pl.len()) // size), "b", "trial", "stratum")
    intervals = pooled(strata.with_columns(group="trial"))
    assert 0.93 < ((intervals["stratified_low"] < 0.1) & (intervals["stratified_high"] > 0.1)).mean() < 0.97


@pytest.mark.parametrize(
    ("group", "options", "message"),
    [
        ("browser", {}, "takes 2 to"),
        ("os,plan", {}, "one column"),
        ("os", {"against": "linux"}, "Did you mean `Linux`"),
        ("os", {"period": 30}, "too young"),
        ("os", {"period": 30, "anchor": "baseline"}, "too young"),
    ],
)
def test_a_wrong_comparison_is_refused(project, group, options, message):
    with pytest.raises(UsageError, match=message):
        compare(group, config=project.config, **options)

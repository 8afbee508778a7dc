"""`experiment` against plain sums and scipy, and its intervals on simulated experiments."""

import json
import statistics
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.analysis.journeys import FIRST, LAST, ZONE, grouped
from tests.analysis.reference import DAY
from tests.core.test_expiry import keeping, let_expire
from tests.support import Project, hit
from usage_platform.analysis import experiment, retention
from usage_platform.analysis.effects import effects
from usage_platform.core.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:.* in two branches", "ignore:Sample-ratio")
WINDOW = DAY * 3
METRICS = ["purchase", "revenue", "days_active", "clicks", "largest"]


def midnight(day):
    return datetime.combine(day, datetime.min.time(), ZONE)


def measure(hits, is_inside, first_day):
    """A user's value of each of METRICS."""
    inside = [hit for hit in hits if is_inside(hit.time)]
    amounts = [hit.revenue for hit in inside if hit.is_active and hit.amount and not hit.is_repeat]
    return [
        any(hit.event == "purchase" and not hit.is_repeat for hit in inside),
        sum(hit.revenue for hit in inside),
        len({hit.day for hit in hits if hit.is_active and first_day <= hit.day < first_day + WINDOW}),
        sum(hit.event == "click" for hit in inside),
        max(amounts, default=None),
    ]


def assert_is_reference(frame, members, adjust):
    """A member is its branch, and its values during and before its window."""
    branches = sorted({branch for branch, *_ in members})
    assert frame.select("metric", "branch").rows() == [(name, each) for name in METRICS for each in branches]
    for place, name in enumerate(METRICS):
        rows = [(branch, during[place], before[place] or 0, before[2]) for branch, during, before in members]
        rows = [row for row in rows if row[1] is not None]
        values = {branch: [float(row[1]) for row in rows if row[0] == branch] for branch in branches}
        means = [statistics.mean(values[branch]) for branch in branches]
        if adjust and len(rows) >= 30:
            design = np.array([[*(row[0] == each for each in branches), *row[2:]] for row in rows], float)
            levels = np.linalg.lstsq(design, np.array([row[1] for row in rows], float))[0]
        else:
            levels = means
        found = frame.filter(metric=name)
        assert found["total"].to_list() == [len(values[branch]) for branch in branches]
        assert found["mean"].to_list() == pytest.approx(means)
        assert found["difference"].to_list() == pytest.approx([None, levels[1] - levels[0]], abs=1e-9)
        assert found["lift"][1] == pytest.approx((levels[1] - levels[0]) / abs(means[0]), abs=1e-9)
        if not adjust and name == "revenue":
            welch = stats.ttest_ind(*(values[each] for each in reversed(branches)), equal_var=False)
            ends = found.select("difference_low", "difference_high").row(1)
            assert ends == pytest.approx(tuple(welch.confidence_interval()))


@pytest.mark.parametrize("adjust", [False, True])
def test_an_exposure_gives_the_references_figures(truth, options, adjust):
    members, torn = [], 0
    for hits in truth.by_user.values():
        seen = [hit for hit in hits if hit.event == "click" and hit.os]
        first = min(seen, key=lambda hit: (hit.time, hit.os), default=None)
        torn += len({hit.os for hit in seen}) > 1
        if first and (start := first.time) + WINDOW < midnight(LAST + DAY):
            during = measure(hits, lambda time, start=start: start <= time <= start + WINDOW, first.day)
            before = measure(
                hits, lambda time, start=start: start - WINDOW <= time < start, first.day - WINDOW
            )
            members.append((first.os, during, before))
    frame = experiment(
        METRICS, exposure="click", branch="user_agent.os", window="3d", adjust=adjust, **options
    )
    assert_is_reference(frame, members, adjust)
    warned = [text for text in frame.answer.warnings if "two branches" in text]
    assert [f"first: {torn} of" in text for text in warned] == [True] * bool(torn)


def test_an_enrolment_gives_the_references_figures(truth, options):
    """Its windows are calendar days, which the change of clocks makes shorter."""
    listed, members = [], []
    for number, user in enumerate([*sorted(truth.by_user), "never seen"]):
        day, branch, hits = FIRST + DAY * (number % 16), "ab"[number // 3 % 2], truth.by_user.get(user, [])
        listed.append((user, day, branch))
        start, end = (midnight(each).astimezone(truth.hits[0].time.tzinfo) for each in (day, day + WINDOW))
        if day + WINDOW <= LAST + DAY:
            during = measure(hits, lambda time, start=start, end=end: start <= time < end, day)
            before = measure(hits, lambda time, start=start: start - WINDOW <= time < start, day - WINDOW)
            members.append((branch, during, before))
    column = "ids.team" if truth.level == "account" else "client_id"
    file = pl.DataFrame(listed, [column, "date", "branch"], orient="row")
    assert_is_reference(experiment(METRICS, enrolment=file, window=WINDOW, **options), members, adjust=True)


def test_groups_are_compared_apart(truth, options):
    frame = experiment(
        "revenue", exposure="click", branch="user_agent.os", window="1h", by="first_source", **options
    )
    firsts = [
        (user, min(seen, key=lambda hit: (hit.time, hit.os)))
        for user, hits in truth.by_user.items()
        if (seen := [hit for hit in hits if hit.event == "click" and hit.os])
    ]
    over = [(user, hit) for user, hit in firsts if hit.time + timedelta(hours=1) < midnight(LAST + DAY)]
    cells = grouped(over, lambda pair: (truth.describe(pair[0], pair[1].day)["first_source"], pair[1].os))
    totals = frame.filter(pl.col("total") > 0).select("first_source", "branch", "total").rows()
    assert {row[:2]: row[2] for row in totals} == {key: len(users) for key, users in cells.items()}


def simulate(random, kind, users=2000):
    """Users differ in habit, which shows before and during the experiment. The branches are alike."""
    habit = random.beta(0.7, 2, users)

    def draw():
        buys = random.random(users) < habit * (1 if kind == "rate" else 0.5)
        return buys * (1.0 if kind == "rate" else habit * random.lognormal(3, 1.5, users))

    return draw(), random.integers(0, 2, users), [draw(), random.binomial(14, habit).astype(float)]


@pytest.mark.parametrize("kind", ["rate", "revenue"])
def test_intervals_hold_zero_19_times_in_20_without_an_effect(kind):
    random, ends = np.random.default_rng(16), []
    for _ in range(1000):
        values, branches, earlier = simulate(random, kind)
        ends.append([effects(values, branches, 2, each, kind == "rate")[1][3:] for each in ([], earlier)])
    low, high = np.array(ends).T
    holding = ((low <= 0) & (high >= 0)).mean(axis=1)
    assert all(0.93 <= share <= 0.97 for share in holding)
    plain, adjusted = (high - low).mean(axis=1)
    assert adjusted < plain


def test_a_share_has_newcombes_interval():
    """56 of 70 against 48 of 80."""
    values, branches = np.repeat([1.0, 0, 1, 0], [48, 32, 56, 14]), np.repeat([0, 1], [80, 70])
    assert effects(values, branches, 2, [], True)[1] == pytest.approx(
        (70, 0.8, 0.2, 0.0524, 0.3339), abs=1e-4
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """40 users in `control` and 10 in `big button`. One paid before it was exposed, and one saw both.

    One was first exposed before its flag had loaded.
    """
    built = Project(tmp_path_factory.mktemp("experiment"))
    built.run(
        *(
            hit(f"u{n}", 1, event="saw", properties__arm="control" if n < 40 else "big button")
            for n in range(50)
        ),
        *(hit(f"u{n}", 2, "11:00", event="paid", revenue=10) for n in (1, 2, 3, 4, *range(40, 45))),
        hit("u5", 1, "11:59", event="paid", revenue=99),
        hit("u7", 1, "11:59", event="saw", properties__arm="undefined"),
        hit("u6", 2, event="saw", properties__arm="big button"),
    )
    return built


EXPOSED = ["experiment", "--exposure", "saw", "--branch", "arm", "--window", "1d", "--no-adjust"]


def test_the_command_compares_with_control_and_warns(shop, command):
    shown = command(shop, *EXPOSED, "--metric", "paid", "revenue", "--format", "json")
    figures = [
        [row[name] for name in ("branch", "total", "mean", "lift")] for row in json.loads(shown.stdout)
    ]
    assert figures[:2] == [["control", 40, 0.1, None], ["big button", 10, 0.5, 4]]
    assert [row[2] for row in figures[2:]] == [1, 5]
    assert "Sample-ratio mismatch: `control` has 80.0% for a planned 50.0%" in shown.stderr
    assert "People in two branches or more count in their first: 1 of 50." in shown.stderr
    for split in ("80/20", "big button=1,control=4"):
        shown = command(shop, *EXPOSED, "--metric", "paid", "--split", split)
        assert "mismatch" not in shown.stderr
        assert "+40.0% (+10.6% to +67.0%)" in shown.stdout


def test_an_id_in_two_branches_of_a_file_is_a_warning(shop, tmp_path):
    rows = ["u5,2026-03-02 12:00,a", "u5,2026-03-02 13:00,b", "u1,2026-03-02 12:00,b", "u2,2026-03-02,"]
    (file := tmp_path / "enrolled.csv").write_text("\n".join(["client_id,date,branch", *rows]))
    with pytest.warns(UserWarning, match="two branches .*: 1 of 2"):
        frame = experiment("revenue", enrolment=file, window="1d", against="b", config=shop.config)
    assert frame.select("branch", "mean", "difference_low").rows() == [("b", 10, None), ("a", 0, None)]
    assert frame.answer.left_out == ["Left out: 1 person without a branch."]


@pytest.fixture(scope="module")
def household(tmp_path_factory):
    """Ann and Bob each have a client and a team, and Bob once logs in on hers."""
    settings = {"load": {"stitching": [{"key": "user_id"}]}, "accounts": {"key": "team"}}
    built = Project(tmp_path_factory.mktemp("household"), **settings)
    built.run(
        hit("laptop", 1, ids__user_id="ann", ids__team="acme", revenue=100),
        hit("phone", 1, ids__user_id="bob", ids__team="beta", revenue=7),
        hit("laptop", 2, ids__user_id="bob"),
    )
    return built


def enrolled(column, control, new):
    rows = [
        (id, "2026-03-02", branch) for branch, ids in {"control": control, "new": new}.items() for id in ids
    ]
    return pl.DataFrame(rows, [column, "date", "branch"], orient="row")


@pytest.mark.parametrize("level", ["client", "profile", "account"])
def test_a_guest_is_not_enrolled_as_the_clients_owner(household, level):
    file = enrolled("user_id", ["ann"], ["bob"])
    frame = experiment("revenue", enrolment=file, window="1d", level=level, config=household.config)
    assert frame.select("branch", "total", "mean").rows() == [("control", 1, 100), ("new", 1, 7)]
    assert not frame.answer.warnings
    assert any("never names an account" in line for line in frame.answer.left_out) == (level == "account")


@pytest.mark.parametrize(
    ("level", "column", "control", "new"),
    [
        ("client", "user_id", "ann", "bob"),
        ("profile", "user_id", "ann", "bob"),
        ("account", "team", "acme", "beta"),
    ],
)
def test_a_sample_keeps_the_ids_that_were_never_seen(household, level, column, control, new):
    file = enrolled(column, [control, "zed"], [new])
    options = {"enrolment": file, "level": level, "sample": "0-99", "config": household.config}
    assert experiment("revenue", window="1d", **options).select("total", "mean").rows() == [(2, 50), (1, 7)]
    assert retention(unit="day", **options)["total"].to_list() == [3]


def test_a_branch_that_lies_outside_the_tables_is_named_as_the_cause(household):
    file = enrolled("user_id", ["ann"], ["bob"]).with_columns(date=pl.Series(["2025-03-02", "2026-03-02"]))
    with pytest.raises(UsageError, match=r"only `new`\. Left out: 1 person enrolled before 2026-03-02"):
        experiment("revenue", enrolment=file, window="1d", config=household.config)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "payd"}, "The nearest events are: `paid`. Other metrics are: revenue, days_active"),
        ({"exposure": "sow"}, "The nearest events are: `saw`"),
        ({"exposure": "paid"}, "none of the 10 hits that meet `paid` has a value in `arm`"),
        ({"branch": "amr"}, "no hit has this field"),
        ({"branch": "event"}, "have only `saw`"),
        ({"branch": None}, "both --exposure STEP and --branch FIELD"),
        ({"window": "14d"}, "14d is not over for any of the 50 people"),
        ({"start": "2026-03-03"}, "enrolled from 2026-03-02 to 2026-03-02"),
        ({"where": "os = 'BeOS'"}, "none of the 50 enrolled people"),
        ({"split": "50,25,25"}, "is no split"),
        ({"split": "control=100"}, "as in control=50,big button=50"),
        ({"against": "contrl"}, "Did you mean `control`"),
    ],
)
def test_an_experiment_without_an_answer_says_why(shop, options, message):
    asked = {"metrics": "paid", "exposure": "saw", "branch": "arm", "window": "1d"} | options
    with pytest.raises(UsageError, match=message):
        experiment(config=shop.config, **asked)


def test_a_plan_reported_before_enrolment_outlasts_the_hits_of_its_day(tmp_path):
    settings = {"clients": {"dimensions": ["properties.plan"]}}
    project = Project(tmp_path, **settings)
    project.run(
        hit("before", 1, "08:00", properties__plan="pro"),
        hit("after", 1, "10:00", properties__plan="pro"),
        hit("before", 3),
    )
    project.configure(**settings, store=keeping(2))
    let_expire(project)
    enrolled = pl.DataFrame(
        {"client_id": ["before", "after"], "timestamp": "2026-03-02 09:00:00", "branch": ["control", "new"]}
    )
    with pytest.warns(UserWarning, match="expired"):
        frame = experiment("days_active", enrolment=enrolled, window="1d", by="plan", config=project.config)
    assert frame.filter(pl.col("total") > 0)["plan", "branch"].rows() == [("pro", "control"), (None, "new")]

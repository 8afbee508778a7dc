"""`funnel` against a plain search of every attempt."""

import json
import os
import random
import statistics
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests import support
from tests.analysis.journeys import FIRST, LAST, ZONE, grouped
from tests.analysis.reference import DAY
from usage_platform.analysis import experiment, funnel
from usage_platform.analysis.attempts import BestAttempts, StepHits, follow
from usage_platform.analysis.numbering import Numbering
from usage_platform.core.errors import UsageError

END = datetime.combine(LAST + DAY, datetime.min.time(), ZONE)
TIMEOUT = timedelta(minutes=30)
STEPS = {
    "revenue > 10": lambda hit: hit.revenue > 10,
    "event != 'click'": lambda hit: hit.event != "click",
    **{
        name: lambda hit, name=name: hit.event == name
        for name in ("pageview", "click", "purchase", "renewal")
    },
}


def chains(hits, taken, deadline):
    """The times of every way to go on from the hits taken. A hit is its time and the steps that it meets."""
    yield tuple(hits[each][0] for each in taken)
    for each, (time, meets) in enumerate(hits):
        if len(taken) in meets and each not in taken and hits[taken[-1]][0] <= time <= deadline:
            yield from chains(hits, [*taken, each], deadline)


def best(attempts):
    return min(attempts, key=lambda times: (-len(times), times))


def attempts_of(truth, user, tests, window, first, last):
    """All attempts whose window is over."""
    own = [hit for hit in truth.by_user[user] if not hit.is_repeat]
    lanes = [(own, None)]
    if window == "session":
        lanes = []
        for session in {
            id(each): each for each in (*truth.sessions_of[user], *(hit.session for hit in own))
        }.values():
            if session and (times_out := session[-1].time + TIMEOUT) <= END:
                is_users = any(session is each for each in truth.sessions_of[user])
                passive = [
                    hit for hit in own if not hit.is_active and session[0].time <= hit.time < times_out
                ]
                lanes.append(([hit for hit in own if hit.session is session] + passive * is_users, times_out))
    for hits, times_out in lanes:
        plain = [(hit.time, {step for step, test in enumerate(tests) if test(hit)}) for hit in hits]
        for place, each in enumerate(hits):
            if tests[0](each) and first <= each.day <= last and (times_out or each.time + window < END):
                yield from chains(plain, [place], times_out or each.time + window)


def expected_rows(truth, steps, window, first=FIRST, last=LAST, by=(), keep=lambda traits: True):
    found = []
    for user in truth.by_user:
        if attempts := list(attempts_of(truth, user, [STEPS[step] for step in steps], window, first, last)):
            traits = truth.describe(user, min(attempts)[0].astimezone(ZONE).date())
            found += [(tuple(traits[name] for name in by), best(attempts))] if keep(traits) else []
    rows = {}
    for group, users in grouped(found, lambda pair: pair[0]).items():
        for step in range(1, len(steps) + 1):
            got = [times for _, times in users if len(times) >= step]
            seconds = [(times[step - 1] - times[step - 2]).total_seconds() for times in got if step > 1]
            rows[*group, step] = (
                len(got),
                len(got) / len(users),
                statistics.median(seconds) if seconds else None,
            )
    return rows


def rows_of(frame, by=()):
    rows = frame.select(*by, "step", "users", "conversion", "median_seconds").rows()
    return {row[:-3]: pytest.approx(row[-3:]) for row in rows}


@pytest.mark.parametrize(
    ("steps", "window"),
    [
        (["pageview", "click", "purchase"], DAY * 5),
        (["pageview", "pageview", "renewal", "pageview"], timedelta(minutes=20)),
        (["event != 'click'", "revenue > 10", "purchase"], DAY),
        (["pageview", "renewal", "event != 'click'"], "session"),
        (["renewal", "pageview"], "session"),
    ],
)
def test_a_funnel_is_the_references(truth, options, steps, window):
    assert rows_of(funnel(steps, window=window, **options)) == expected_rows(truth, steps, window)


@pytest.mark.parametrize("window", [DAY * 2, "session"])
def test_users_are_chosen_and_split_at_their_first_attempt(truth, options, window):
    steps, by, first, last = ["pageview", "purchase"], ["os", "first_source"], FIRST + DAY * 6, LAST - DAY * 4
    frame = funnel(steps, window=window, by=by, sample="0-79", start=first, end=last, **options)
    expected = expected_rows(truth, steps, window, first, last, by, lambda traits: traits["sample_id"] < 80)
    assert rows_of(frame, by) == expected


@pytest.mark.parametrize("seed", range(40))
def test_any_overlap_of_steps_and_ties_finds_the_best_attempt(seed):
    rng = random.Random(seed)
    # With long ticks, the lanes do not fit into one sort.
    steps, tick = rng.randint(2, 5), rng.choice([1, 1 << 54])
    window = rng.randint(1, 6) * tick
    hits = [(rng.randrange(40), rng.randrange(8) * tick, rng.randrange(1, 1 << steps)) for _ in range(170)]
    found = BestAttempts(40, steps)
    for lanes, moments in follow(StepHits(*np.array(hits).T), steps, window):
        found.offer(lanes, moments)
    for user in range(40):
        own = [
            (time, {n for n in range(steps) if bits >> n & 1}) for lane, time, bits in hits if lane == user
        ]
        starts = [(place, time) for place, (time, meets) in enumerate(own) if 0 in meets]
        expected = best(
            [(), *(each for place, time in starts for each in chains(own, [place], time + window))]
        )
        assert tuple(each[user] for each in found.moments[: found.depths[user]]) == expected


def test_hashes_that_share_a_slot_keep_their_own_numbers():
    # They want the last slot, and share the low bits by which a block finds its repeats.
    hashes = np.array([(255 << 56) + (middle << 40) for middle in (1, 2, 1, 3, 4, 2)], np.uint64)
    numbering = Numbering(8)
    numbering.alias(hashes[4:5], hashes[:1])
    numbers = [*numbering.number(hashes[:3]), *numbering.number(hashes[3:])]
    assert numbering.owners[numbers].tolist() == hashes[[0, 1, 0, 3, 0, 1]].tolist()
    assert len(set(numbers)) == 3


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    built = support.Project(tmp_path_factory.mktemp("funnel"))
    visits = {"ann": ["visit", "cart", "paid"], "bob": ["visit", "cart"], "cy": ["cart", "visit"]}
    built.run(
        *(
            support.hit(name, 1, f"12:0{n}", event=event)
            for name in visits
            for n, event in enumerate(visits[name])
        ),
        *(support.hit("ann", 2, f"12:{minute}", event="tap") for minute in range(10, 22)),
        support.hit("dee", 3, event="visit"),
        support.hit("dee", 3, "12:01", event="rated"),
    )
    return built


def test_the_command_gives_shares_with_intervals_and_says_who_is_left_out(shop, command):
    shown = command(shop, "funnel", "visit", "cart", "paid", "rated", "--window", "1d", "--format", "json")
    rows = json.loads(shown.stdout)
    assert [row["users"] for row in rows] == [3, 2, 1, 0]
    assert rows[2] == {
        **{"step": 3, "name": "paid", "users": 1, "conversion": pytest.approx(1 / 3), "step_conversion": 0.5},
        **{"ci_low": pytest.approx(0.0615, abs=1e-4), "ci_high": pytest.approx(0.7923, abs=1e-4)},
        "median_seconds": 60,
    }
    assert "is not over, and so 1 person with no other." in shown.stderr
    assert "25.0% (4.6% to 69.9%)" in command(shop, "funnel", "visit", "paid", "--window", "session").stdout


def test_the_shares_are_exact_on_one_core_too(tmp_path):
    project = support.Project(tmp_path)
    visits = [support.hit(f"c{number}", 1, event="visit") for number in range(49)]
    project.run(*visits, support.hit("c0", 1, "12:01", event="paid"))
    words = [
        sys.executable,
        "-m",
        "usage_platform",
        "funnel",
        "visit",
        "paid",
        "--window=1h",
        "--format=json",
    ]
    shown = subprocess.check_output(words, cwd=tmp_path, env=os.environ | {"POLARS_MAX_THREADS": "1"})
    assert [row["conversion"] for row in json.loads(shown)] == [1, 1 / 49]


def test_who_is_left_out_is_counted_among_the_chosen(shop):
    def ask(where):
        return funnel(["visit", "cart"], window="1d", where=where, config=shop.config).answer.left_out

    assert ask("hits = 2") == ["Left out: attempts whose window is not over, and so 1 person with no other."]
    assert ask("hits = 3") == ["Left out: attempts whose window is not over."]
    with pytest.raises(UsageError, match="no attempt's window of 1d is over yet"):
        ask("first_seen_date = '2026-03-04'")


def test_a_split_by_what_the_steps_may_change_is_pointed_out(shop):
    for by, is_pointed_out in {"revenue > 0": True, "os,first_source": False}.items():
        notes = funnel(["visit", "paid"], window="1d", by=by, config=shop.config).answer.notes
        assert any("by `revenue` as at the end of the day" in note for note in notes) == is_pointed_out
        assert len(notes) == 1 + is_pointed_out


def test_a_split_by_plan_ignores_the_upgrade_that_follows(tmp_path):
    def says(client, moment, event, plan=None):
        return support.hit(client, int(moment[0]), moment[2:], event=event, properties__plan=plan)

    project = support.Project(tmp_path, clients={"dimensions": ["properties.plan"]})
    project.run(
        [
            *(says(client, "1 09:00", "identify", "free") for client in ("buyer", "leaver")),
            says("early", "2 08:00", "identify", "pro"),
            *(says(client, "2 10:00", "visit") for client in ("buyer", "leaver", "early", "stranger")),
            says("tagged", "2 10:00", "visit", "free"),
            *(says(client, "2 10:05", "paid", "pro") for client in ("buyer", "stranger", "tagged")),
            says("other", "4 10:00", "identify"),
        ]
    )
    frame = funnel(["visit", "paid"], window="1h", by="plan", config=project.config)
    users = {
        plan: [row[0] for row in rows] for plan, rows in frame["plan", "users"].rows_by_key("plan").items()
    }
    assert users == {"free": [3, 2], "pro": [1, 0], None: [1, 1]}

    enrolled = pl.DataFrame(
        {
            "client_id": ["buyer", "leaver", "early", "stranger"],
            "timestamp": "2026-03-03 09:00:00",
            "branch": ["new", "control"] * 2,
        }
    )
    frame = experiment("paid", enrolment=enrolled, window="1d", by="plan", config=project.config)
    sizes = frame.filter(pl.col("total") > 0)["plan", "branch", "mean"].rows()
    assert sizes == [("free", "control", 0), ("free", "new", 1), ("pro", "new", 0), (None, "control", 1)]


def test_the_longest_funnel_counts_each_step(shop):
    assert funnel(["tap"] * 20, window="1h", config=shop.config)["users"].to_list() == [1] * 12 + [0] * 8


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        (["visit", "payd"], {}, "no hit has the event `payd`. The nearest events are: `paid`"),
        (["visit"], {}, "2 to 20 steps"),
        (["visit", "paid"], {}, "no attempt's window of 7d is over yet, for any of the 4 people"),
        (["cart", "paid"], {"start": "2026-03-03"}, "hits meet `cart`, but none of people from 2026-03-03"),
        (["visit", "paid"], {"window": "1h", "where": "os = 'BeOS'"}, "none of the 4 people"),
        (["visit", "paid"], {"window": "soon"}, "is no window"),
    ],
)
def test_a_funnel_without_an_answer_says_why(shop, steps, options, message):
    with pytest.raises(UsageError, match=message):
        funnel(steps, config=shop.config, **options)

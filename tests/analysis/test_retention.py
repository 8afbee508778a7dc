import io
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.analysis import reference as plain
from tests.analysis.reference import DAY, FIRST, HOSTILE, LAST
from usage_platform.analysis import retention
from usage_platform.core.errors import UsageError

WEEKS = {n: (n, n) for n in range(1, 7)}
PERIODS = [
    ({}, WEEKS),
    ({"mode": "on-or-after"}, WEEKS),
    ({"unit": "month", "periods": 2}, {1: (1, 1), 2: (2, 2)}),
    ({"unit": "day", "brackets": "7-13, 10-30,40"}, {1: (7, 13), 2: (10, 30), 3: (40, 40)}),
    ({"unit": "day", "brackets": [7, 30], "mode": "on-or-after"}, {7: (7, 7), 30: (30, 30)}),
]


def cells(frame, *by):
    rows = frame.select("is_warm_up", *by, "period", "kind", "total", "retained").rows()
    assert rows
    return {row[:-3]: row[-3:] for row in rows}


def enrolment(values):
    """Some lie before the tables, and some after them."""
    rng = random.Random(3)
    return [(value, FIRST + DAY * rng.randint(-12, 70), rng.choice("AB")) for value in values]


def anchored(name, reference):
    """The options that choose an anchor, the reference's members, and the columns to group by."""
    if name in ("creation", "first-seen"):
        return {"anchor": name}, reference.newcomers(name == "creation"), ["os"]
    if name == "baseline":
        return {"anchor": name}, reference.baseline(), ["os", "used_bought"]
    if name == "event":
        return {"event": "event = 'purchase'"}, reference.buyers(), ["plan"]
    form = {"client_id": "c{}", "ids.email": "p{}@example.com", "ids.crm": "{:03}"}[name]
    rows = enrolment(form.format(n) for n in range(1, 250 if name == "client_id" else 70, 2))
    frame = pl.DataFrame(rows, schema=[name, "date", "branch"], orient="row")
    return {"enrolment": frame}, reference.enrolled(name, rows), ["branch", "os"]


@pytest.mark.parametrize(
    "anchor", ["creation", "first-seen", "baseline", "event", "client_id", "ids.email", "ids.crm"]
)
def test_each_anchor_and_kind_of_period_equals_the_reference(project, reference, anchor):
    options, members, by = anchored(anchor, reference)
    keys = ["cohort", *by] if anchor == "baseline" else by
    for choice, spans in PERIODS[: 2 if anchor.startswith("ids.") else None]:
        frame = retention(config=project.config, level=reference.level, by=by, **options, **choice)
        expected = plain.retention(
            members, spans, choice.get("unit", "week"), choice.get("mode", "exact"), keys
        )
        assert cells(frame, *keys) == expected, choice


@pytest.mark.parametrize("anchor", ["creation", "baseline", "event"])
def test_range_condition_and_sample_choose_users_at_the_anchor(project, reference, anchor):
    options, members, _ = anchored(anchor, reference)
    start, end = FIRST + DAY * 9, FIRST + DAY * 40
    frame = retention(
        config=project.config,
        level=reference.level,
        start=start,
        end=str(end),
        where="os != 'iOS' AND hits >= 2",
        sample="10-79",
        cohorts="week",
        **options,
    )
    chosen = [
        member | {"cohort": member["anchor"] - DAY * member["anchor"].weekday()}
        for member in members
        if start <= member["anchor"] <= end and member["os"] == "Linux" and member["hits"] >= 2
        if 10 <= member["sample_id"] <= 79
    ]
    assert cells(frame, "cohort") == plain.retention(chosen, WEEKS, by=["cohort"])


def test_days_wait_for_a_cohorts_late_members(project, reference):
    frame = retention(config=project.config, level=reference.level, unit="day", periods=3, cohorts="day")
    members = [member | {"cohort": member["anchor"]} for member in reference.newcomers()]
    spans = {n: (n, n) for n in (1, 2, 3)}
    assert cells(frame, "cohort") == plain.retention(members, spans, "day", by=["cohort"])
    assert frame["cohort"].max() <= LAST - DAY * 6


@pytest.mark.parametrize("dimension", ["all", "os", "plan"])
@pytest.mark.parametrize(
    ("kind", "words"), [("new", ["--cohorts", "day"]), ("existing", ["--anchor", "baseline"])]
)
def test_the_command_agrees_with_the_table(project, command, dimension, kind, words):
    by = {} if dimension == "all" else {"value": dimension}
    result = command(
        project, "retention", *words, *(["--by", dimension] if by else []), "--format", "parquet"
    )
    names = {"anchor_date": "cohort", "total_clients": "total", "n_week_clients": "retained"} | by
    answered = pl.read_parquet(io.BytesIO(result.stdout_bytes)).drop("span")
    stored = project.table("retention").filter(kind=kind, dimension=dimension).rename(names)
    assert_frame_equal(answered, stored.select(answered.columns), check_row_order=False)
    assert f"{kind.capitalize()}-user retention" in result.stderr


def test_the_screen_says_the_kind_and_keeps_text_text(project, command):
    shown = command(project, "retention", "--by", "properties.plan", "--by", "hits > 2").stdout
    assert shown.startswith("New-user retention of clients")
    assert "new, warm-up" in shown
    assert HOSTILE.replace("\x1b", "\\x1b") in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "contry"}, "Did you mean `country`.*os, browser"),
        ({"where": "plann = 'x'"}, "where condition: unknown column `plann`.*`plan`"),
        ({"where": "os = "}, "where condition"),
        ({"event": "properties.plna = 'x'"}, "Did you mean `properties.plan`"),
        ({"event": "event = 'never'"}, "no hit meets"),
        ({"event": "TRUE", "anchor": "baseline"}, "Give one"),
        ({"start": LAST - DAY * 10}, f"too young.*week 1.*tables cover {FIRST} to {LAST}"),
        ({"anchor": "baseline", "start": LAST - DAY * 12}, "too young"),
        ({"anchor": "baseline", "start": LAST + DAY}, "cohort is empty"),
        ({"anchor": "baseline", "unit": "day", "brackets": "1-6"}, "from 7"),
        ({"anchor": "baseline", "cohorts": "month"}, "share their users"),
        ({"start": "2026-04-02", "end": "2026-04-01"}, "backwards"),
        ({"start": "03/04/2026"}, "year first"),
        ({"start": "9999-12-31"}, "cohort is empty"),
        ({"end": "0001-01-01"}, "cohort is empty"),
        ({"sample": "90-100"}, "0 to 99"),
        ({"brackets": "3-1"}, "no period"),
        ({"periods": 0}, "1 to 5,000"),
        ({"unit": "weeks"}, "day, week, month"),
        ({"level": "person"}, "client, profile"),
        ({"wher": "TRUE"}, "Did you mean `where`"),
    ],
)
def test_a_wrong_question_says_what_to_ask_instead(project, options, message):
    with pytest.raises(UsageError, match=message):
        retention(config=project.config, **options)


@pytest.mark.parametrize(
    "text",
    [
        "client_id,date,branch\na,2026-03-02,x\nb,2026-03-02,y\n007,2026-03-02,y\na,2026-03-03,x\n",
        "\ufeffMy test;;;\r\nClient ID; Enrollment Date;Variant;Note\r\n a ;02.03.2026;x;\r\n\r\n"
        "b;02.03.2026;y;\r\n007;02.03.2026;y;hi\r\n",
        "".join(
            f'{{"client_id": "{client}", "date": "2026-03-02T10:00:00Z", "branch": "{branch}"}}\n'
            for client, branch in (("a", "x"), ("b", "y"), ("007", "y"))
        ),
    ],
)
def test_an_enrolment_file_keeps_those_never_seen(young, command, text):
    file = young.folder / "enrolled.txt"
    file.write_bytes(text.encode())
    words = ["--enrolment", file, "--unit", "day", "--by", "branch", "--format", "json"]
    result = command(young, "retention", *words)
    rows = pl.read_json(result.stdout_bytes).select("branch", "period", "total", "retained").rows()
    assert rows == [("x", 1, 1, 1), ("x", 2, 1, 1), ("y", 1, 2, 0), ("y", 2, 2, 1)]
    assert "1 of the 3 enrolled ids were never seen" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("client_id,when\nc1,2026-03-20\n", "columns client_id, when"),
        ("client_id,date\nc1,2026-03-20\nc2,soon\n", "row 3 has no readable date"),
        ("client_id,date\nc1,03/04/2026\n", "day or month first"),
        ("client_id,date\nc1,2026-03-20\n,2026-03-20\n", "row 3 has no usable id"),
        ("client_id,date,branch\nc1,2026-03-20,a\nc1,2026-03-21,b\n", "row 3 puts an id in a second branch"),
        ("client_id,date\nnobody,2026-03-20\n", "no hit has any of its 1 ids"),
        ("ids.mail,date\nc1,2026-03-20\n", "Did you mean `ids.email`"),
    ],
)
def test_a_wrong_enrolment_file_is_refused(project, tmp_path, text, message):
    (tmp_path / "test.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        retention(config=project.config, enrolment=tmp_path / "test.csv")

"""Holds what a card of the report shows against the commands that it names.

Each check takes the card as the browser has it, and the rows that each of its commands gives.
"""

import re
from collections import Counter
from datetime import date, timedelta

CHECKS = {}


def check(pattern):
    """Registers the check of the cards whose `section: title` fits the pattern."""
    return lambda function: CHECKS.setdefault(pattern, function)


def name(value):
    return "(no value)" if value is None else value


def number(text):
    return float(text.replace(",", ""))


def signed(change, form=","):
    return f"{change:+{form}}" if change else "0"


def rate(row):
    ends = f"{row['ci_low']:.1%} to {row['ci_high']:.1%}"
    return f"{row['retention']:.1%} ({ends}), {row['retained']:,} of {row['total']:,}"


def table_of(card):
    """The cells' text by the row's label."""
    (table,) = card["tables"]
    return {row["label"]: [cell["text"] for cell in row["cells"]] for row in table["rows"]}


def before(day, days):
    return str(date.fromisoformat(day) - timedelta(days))


@check("Usage: Active users")
def _(card, days):
    start = card["first_day"]
    assert card["hovers"] == [
        "\n".join(
            [day["submission_date"]]
            + [
                f"{column.upper()}: {day[column]:,}"
                for column, length in (("dau", 1), ("wau", 7), ("mau", 28))
                if before(day["submission_date"], length - 1) >= start
            ]
        )
        for day in days
    ]


@check("What moved: WAU by .*")
def _(card, days):
    dimension, ends = card["tables"][0]["head"][0], [days[0]["submission_date"], days[-1]["submission_date"]]
    assert before(ends[1], 7) == ends[0]
    wau = Counter({(name(day[dimension]), day["submission_date"]): day["wau"] for day in days})
    rest = {value for value, _ in wau}
    sizes = []
    for label, cells in table_of(card).items():
        values = set(rest) if label.startswith("Other: ") else {label}
        earlier, now = (sum(wau[value, day] for value in values) for day in ends)
        assert cells == [f"{earlier:,}", f"{now:,}", signed(now - earlier)]
        rest -= values
        sizes.append(max(abs(wau[value, ends[1]] - wau[value, ends[0]]) for value in values))
    assert sizes == sorted(sizes, reverse=True)
    assert not any(wau[value, day] for value in rest for day in ends)


@check(".*: New users by channel")
def _(card, days):
    now, earlier = Counter(), Counter()
    for day in days:
        is_now = day["submission_date"] > before(days[-1]["submission_date"], 7)
        (now if is_now else earlier)[name(day["first_channel_group"])] += day["new"]
    assert table_of(card) == {
        channel: [
            f"{now[channel]:,}",
            f"{now[channel] / now.total():.1%}",
            *([signed(now[channel] - earlier[channel])] if earlier else []),
        ]
        for channel in now + earlier
    }


@check(".*: Sessions by channel")
def _(card, rows):
    whole = sum(row["sessions"] for row in rows)
    assert table_of(card) == {
        channel: [f"{sessions:,}", f"{sessions / whole:.1%}", f"{engaged / sessions:.1%}"]
        for channel, sessions, engaged in map(dict.values, rows)
    }


@check(".*: Top pages")
def _(card, pages):
    shared = [page for page in pages if page["users"] > 1]
    for row, page in zip(card["tables"][0]["rows"], shared[:10], strict=True):
        *counts, time = row["cells"]
        assert row["label"] == name(page["path"])
        assert [number(cell["text"]) for cell in counts] == [page["views"], page["users"], page["entrances"]]
        assert time["hover"] == (
            "" if page["median_seconds"] is None else f"{page['median_seconds']:,.1f} seconds"
        )


def check_cohorts(card, rows, text):
    """Every cell is there that holds all of its row's users, and part cohorts say so."""
    firsts = {(row["cohort"], row["is_warm_up"]): row for row in reversed(rows)}
    expected = {
        (row["cohort"], row["is_warm_up"], row["period"]): (
            row["total"],
            text(row),
            firsts[row["cohort"], row["is_warm_up"]].get("is_partial", False),
        )
        for row in rows
        if row["total"] == firsts[row["cohort"], row["is_warm_up"]]["total"]
    }
    assert expected == {
        (row["label"], "warm-up" in row["remark"], int(period[1:])): (
            number(row["cells"][0]["text"]),
            cell["text"],
            "only" in row["remark"],
        )
        for table in card["tables"]
        for row in table["rows"]
        for period, cell in zip(table["head"][2:], row["cells"][1:], strict=True)
        if cell["text"]
    }


@check("Retention: (New|Existing) users")
def _(card, rows):
    check_cohorts(card, rows, lambda row: f"{row['retention']:.1%}")


@check("Retention: New users, pooled")
def _(card, rows):
    shown = [line.split(": ")[-1] for hover in card["hovers"] for line in hover.splitlines()[1:]]
    assert sorted(shown) == sorted(map(rate, rows))


@check("Retention: New users by .*")
def _(card, rows):
    ((dimension, *head), shown) = card["tables"][0]["head"], card["tables"][0]["rows"]
    is_warm_up = all(row["is_warm_up"] for row in rows)
    assert ("all in warm-up" in card["text"]) == is_warm_up
    for place in range(0, len(head), 2):
        week = head[place + 1].lower()
        rest = {
            name(row[dimension]): row
            for row in rows
            if (row["span"], row["is_warm_up"]) == (week, is_warm_up)
        }
        for row in shown:
            users, cell = row["cells"][place : place + 2]
            if row["label"].startswith("Other: "):
                back, total = (
                    sum(each[column] for each in rest.values()) for column in ("retained", "total")
                )
                assert (users["text"], cell["text"]) == (f"{total:,}", f"{back / total:.1%}")
                rest = {}
            else:
                own = rest.pop(row["label"])
                assert f"{cell['text']} ({cell['remark']}), {own['retained']:,} of {users['text']}" == rate(
                    own
                )
        assert rest == {}


@check("Revenue: By channel")
def _(card, *weeks):
    amounts = [Counter({row["channel_group"]: row["revenue"] for row in rows}) for rows in weeks]
    now, earlier = amounts[0], amounts[1] if len(amounts) > 1 else Counter()
    assert table_of(card) == {
        channel: [f"{now[channel]:,.2f}", signed(round(now[channel] - earlier[channel], 2), ",.2f")]
        for channel in {*now, *earlier}
    }


@check("Revenue: By cohort")
def _(card, rows):
    # A cohort is one row, though the few users of its last period may include none of the warm-up.
    warm_up = {row["cohort"] for row in rows if row["is_warm_up"]}
    rows = [row | {"is_warm_up": row["cohort"] in warm_up} for row in rows]
    check_cohorts(card, rows, lambda row: f"{row['cumulative_per_user']:,.2f}")


@check("Funnels and experiments: .*")
def _(card, rows):
    (check_funnel if "step" in rows[0] else check_experiment)(card, rows)


def check_funnel(card, rows):
    steps = {}
    for row in rows:
        *group, step, event = list(row.values())[: list(row).index("users")]
        steps[": ".join([f"{step}. {event}", *map(name, group)])] = row
    assert len(card["hovers"]) == len(rows) or f"of {len(rows) // rows[-1]['step']}." in card["text"]
    for label, hover in map(str.splitlines, card["hovers"]):
        row = steps[label]
        assert hover.startswith(f"{row['users']:,} user")
        assert f"{row['users']:,} ({row['conversion']:.1%})" in card["text"]
        assert row["step"] == 1 or f"({row['ci_low']:.1%} to {row['ci_high']:.1%})" in hover
        assert row["step"] == 1 or f"{row['step_conversion']:.1%} of the step before" in hover


def check_experiment(card, rows):
    shown = [(table["head"][0], row) for table in card["tables"] for row in table["rows"]]
    for (metric, row), branch in zip(shown, rows, strict=True):
        users, mean, difference = row["cells"]
        assert (metric, row["label"], number(users["text"])) == (
            branch["metric"],
            branch["branch"],
            branch["total"],
        )
        scale, digits = (100, 1) if branch["is_share"] else (1, 3)
        figures = re.findall(
            r"[-+]?[\d,]+\.\d+", " ".join([mean["text"], difference["text"], difference["remark"]])
        )
        columns = ("mean", "difference", "difference_low", "difference_high")
        assert list(map(number, figures)) == [
            round(branch[each] * scale, digits) for each in columns if branch[each] is not None
        ]
        assert branch["difference"] is None or f"({difference['remark']})" in "".join(card["hovers"])


@check("Data: .*")
def _(card, status):
    counts = set(re.findall(r"^ +([\d,]+) ", status, re.MULTILINE))
    shown = [row["cells"][0]["text"] for table in card["tables"] for row in table["rows"]]
    assert set(shown) <= counts
    if card["title"] == "Delivered rows":
        assert f"taken in {sum(map(number, shown)):,.0f} rows" in status

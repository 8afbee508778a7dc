import re
from datetime import date
from xml.etree.ElementTree import fromstring

import polars as pl
import pytest

from tests.analysis.reference import FIRST
from tests.support import Project, hit
from usage_platform.analysis import active_users, chart, funnel, retention
from usage_platform.analysis.charts.drawing import Point, lines, to_svg
from usage_platform.analysis.charts.labels import shortened
from usage_platform.analysis.charts.pooling import pool_small_groups
from usage_platform.core.errors import UsageError


def texts(svg, tag="text"):
    return ["".join(each.itertext()) for each in fromstring(svg).findall(f".//{{*}}{tag}")]


@pytest.mark.parametrize(
    ("words", "column", "form"),
    [
        (["active-users"], "mau", "MAU: {:,}"),
        (["active-users", "--by", "plan"], "wau", ": {:,}"),
        (["retention", "--from", "2026-04-02", "--by", "plan"], "retention", "{:.1%} ("),
        (["retention", "--anchor", "baseline"], "retention", "{:.1%} ("),
        (["retention", "--compare", "plan"], "retention", "{:.1%} ("),
        (["attribution", "purchase", "--by", "plan"], "conversions", "{:,.3f} conversions"),
        (["funnel", "pageview", "purchase", "--by", "plan"], "users", "{:,} user"),
        (["pages", "--by", "plan"], "views", "{:,} views"),
        (["revenue", "--from", "2026-03-04", "--to", "2026-03-10"], "cumulative_per_user", "{:,.2f} per"),
    ],
)
def test_each_chart_has_its_commands_figures_on_hover(project, command, tmp_path, words, column, form):
    for name in ("chart.svg", "table.parquet"):
        assert command(project, *words, "--output", tmp_path / name).exit_code == 0
    hovers = "\n".join(texts((tmp_path / "chart.svg").read_text(), "title"))
    values = pl.read_parquet(tmp_path / "table.parquet")[column]
    assert [value for value in values if form.format(value) not in hovers] == []


@pytest.mark.parametrize(
    "words",
    [["active-users"], ["retention"], ["retention", "--compare", "plan"], ["funnel", "pageview", "purchase"]],
)
def test_a_chart_of_some_users_says_which(project, command, tmp_path, words):
    file = tmp_path / "chart.svg"
    assert command(project, *words, "--where", "hits > 0", "--sample", "10-89", "-o", file).exit_code == 0
    assert ", where hits > 0, in a sample of 80%" in " ".join(texts(file.read_text(), "tspan"))


def test_a_result_is_one_call_from_its_chart_in_every_kind_of_file(project, tmp_path):
    result = retention(config=project.config, by="plan")
    drawn = chart(result)
    assert "<script>alert(1)</script>…" in texts(drawn._repr_svg_())
    assert drawn.save(tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")
    page = drawn.save(tmp_path / "a.html").read_text()
    assert result.answer.title in page
    assert not re.search(r"<script|src=|href=|url\(|\x1b", page)
    with pytest.raises(UsageError, match=r"\.html, \.svg or \.png"):
        drawn.save(tmp_path / "a.pdf")
    with pytest.raises(UsageError, match="as it was returned"):
        chart(result.head(1))
    with pytest.raises(UsageError, match="nothing to draw"):
        chart(active_users(config=project.config, by="os", where="hits < 0"))


def test_a_funnel_draws_the_groups_that_most_users_enter_however_few_go_on(tmp_path):
    steps = [f"step{n}" for n in range(11)]
    project = Project(tmp_path)
    project.run(
        *(hit(f"lost{n}", event=steps[0], user_agent__os="Android") for n in range(3)),
        *(hit("keen", 1, f"12:{n}", event=step, user_agent__os="iOS") for n, step in enumerate(steps)),
    )
    drawn = chart(funnel(steps, window="1h", by="os", config=project.config))
    assert "Drawn are the largest 1 of 2. The command lists them all." in drawn.notes
    assert "1. step0: Android" in texts(drawn._repr_svg_())


def test_wau_and_mau_start_when_their_windows_are_full(project):
    hovers = texts(chart(active_users(config=project.config, start=FIRST))._repr_svg_(), "title")
    firsts = [next(n for n, hover in enumerate(hovers, 1) if name in hover) for name in ("DAU", "WAU", "MAU")]
    assert firsts == [1, 7, 28]


@pytest.mark.parametrize(
    ("highest", "form"), [(0.021, "%"), (0.0004, "%"), (0, ",f"), (2, ",f"), (3500, ",f")]
)
def test_no_two_ticks_read_alike(highest, form):
    ticks = texts(to_svg(lines({"": [Point(date(2026, 3, 2), highest, "")]}, y_format=form)))[1:]
    assert len(set(ticks)) == len(ticks) > 1
    assert all(re.fullmatch(r"[\d.]+%" if form == "%" else r"[\d,]+", tick) for tick in ticks)


def test_long_labels_keep_what_tells_them_apart():
    campaign = "spring-sale-2026-newsletter-for-existing-customers-"
    assert shortened([f"{campaign}north", f"{campaign}south", "short"], 20) == [
        "spring…stomers-north",
        "spring…stomers-south",
        "short",
    ]
    twice_different = [f"{campaign}{first}{campaign}{second}" for first in "ab" for second in "cd"]
    assert len(set(shortened(twice_different, 20))) == 4


def test_a_value_of_useful_size_keeps_its_row_and_the_rest_add_up():
    sizes = {"big": 4000, "weak": 500, "under 1%": 40, "tiny": 3}
    frame = pl.DataFrame(
        {"os": list(sizes), "period": 1, "total": sizes.values(), "retained": [2000, 20, 9, 1]}
    )
    assert pool_small_groups(frame, ["os"]).select("group", "total", "retained").rows() == [
        ("big", 4000, 2000),
        ("weak", 500, 20),
        ("Other: 2 smaller values", 43, 10),
    ]

import re
from xml.etree.ElementTree import fromstring

import polars as pl
import pytest

from tests.analysis.reference import LAST
from tests.support import Project, hit
from usage_platform.analysis import active_users, retention, write_report
from usage_platform.core.errors import UsageError


@pytest.fixture(scope="module")
def page(project, tmp_path_factory):
    return write_report(project.config, tmp_path_factory.mktemp("report") / "report.html").read_text()


def test_the_page_is_small_fetches_nothing_and_keeps_text_text(page):
    assert len(page) < 200_000
    assert "&lt;script&gt;alert(1)" in page
    assert not re.search(r"<script|<link|<img|src=|href=|@import|url\(", page)
    charts = re.findall(r"(?s)<svg.*?</svg>", page)
    assert len(charts) == 4
    assert all(fromstring(chart).findall(".//{*}path") for chart in charts)


def test_the_figures_are_the_analyses(project, page):
    today = active_users(config=project.config, start=LAST).row(0, named=True)
    assert re.findall(r"<dd>(\d+)</dd>", page) == [str(today[name]) for name in ("dau", "wau", "mau")]
    new = retention(config=project.config, cohorts="week")
    whole = new.filter(pl.col("total") == pl.max("total").over("cohort", "is_warm_up"))
    cells = pl.concat([whole, retention(config=project.config, anchor="baseline")], how="diagonal").select(
        "retained", "total"
    )
    shown = re.findall(r'title="(\d+) of (\d+);', page)
    assert sorted((int(back), int(size)) for back, size in shown) == sorted(cells.rows())
    assert "New users, warm-up" in page


def test_one_day_without_users_makes_a_page(tmp_path, command):
    project = Project(tmp_path, transforms=[{"field": "event", "values": ["test"]}])
    project.run(hit("a", event="test"))
    command(project, "report", "--output", tmp_path / "day.html")
    page = (tmp_path / "day.html").read_text()
    assert "No cohort has finished" in page
    assert "1 of the 1 hits" in page
    assert "filter on event" in page
    assert active_users(config=project.config, level="profile")["mau"].to_list() == [0]
    with pytest.raises(UsageError, match="cohort is empty"):
        retention(config=project.config, level="profile")
    with pytest.raises(UsageError, match="cannot write"):
        write_report(project.config, tmp_path / "nowhere" / "day.html")

"""What the report says, as text. tests/ui/test_report.py holds its figures against the commands'."""

import html
import re

import pytest

from tests.support import Project, hit
from usage_platform.analysis import write_report
from usage_platform.core.errors import UsageError
from usage_platform.deliveries import forgetting


def text_of(project):
    page = write_report(project.config, project.folder / "report.html").read_text()
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]+>", " ", page)).split())


def crowd(day, hours=range(24)):
    return [hit(f"c{hour}-{n}", day, f"{hour}:{n}") for hour in hours for n in range(5)]


def test_the_page_is_small_fetches_nothing_and_keeps_text_text(project, tmp_path):
    page = write_report(project.config, tmp_path / "report.html").read_text()
    assert len(page) < 200_000
    assert r"&lt;script&gt;alert(1)&lt;/script&gt;\x1b[31m" in page
    assert not re.search(r"<script|<link|<img|src=|href=|@import|url\(|\x1b", page)


def test_a_young_store_shows_no_window_that_is_not_full_and_no_empty_section(young):
    text = text_of(young)
    assert "DAU, that day 2 Too early to compare" in text
    assert "WAU, 7 days \N{EN DASH} Needs 7 days. There are 3." in text
    assert not re.search("WAU: |MAU: |Segments|What moved|Retention|Revenue|Top pages", text)


def test_a_part_last_day_is_not_the_headline_until_it_is_whole(tmp_path):
    project = Project(tmp_path)
    project.run(*crowd(1), *crowd(2), *crowd(3, range(15)), hit("wrong-clock", 3, "23:50"))
    text = text_of(project)
    assert "Usage up to 2026-03-03" in text
    assert "2026-03-04 is a part day, whose sessions stop at about 14:04." in text
    assert "DAU, that day 120" in text
    project.run(*crowd(3, range(15, 24)))
    text = text_of(project)
    assert "Usage up to 2026-03-04" in text
    assert "part day" not in text


def test_a_thin_last_day_of_a_young_store_says_so(tmp_path):
    project = Project(tmp_path)
    project.run(*crowd(1), *crowd(2), hit("a", 3, "1:00"), hit("b", 3, "23:30"))
    assert "DAU, that day 2 Too early to compare 2026-03-04 has 2 hits where 120 are usual." in text_of(
        project
    )


def test_a_page_of_one_viewer_is_not_named(tmp_path):
    def view(client, time, path):
        return hit(client, 1, time, event="pageview", page__url__raw=f"https://example.com{path}")

    project = Project(tmp_path)
    own = [view("a", f"13:0{n}", "/users/ann") for n in range(3)]
    project.run(view("a", "12:00", "/pricing"), view("b", "12:00", "/pricing"), *own)
    text = text_of(project)
    assert "/pricing 2 2" in text
    assert "/users/ann" not in text


def test_a_listed_question_without_an_answer_says_why_and_quotes_no_id(young):
    (young.folder / "arms.csv").write_text("client_id,date,branch\nsecret-id,some day,a\n")
    funnels = {"Typo": {"steps": ["pageview", "purchse"], "window": "1h"}}
    experiments = {"Broken": {"enrolment": "arms.csv", "metrics": "days_active"}}
    young.configure(report={"funnels": funnels, "experiments": experiments})
    text = text_of(young)
    assert "Typo No hit has the event `purchse`." in text
    assert "Broken Cannot be measured." in text
    assert "secret-id" not in text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"funnels": {"A": {"steps": ["pageview"]}}}, "report.funnels.A: a funnel needs two steps"),
        ({"funnels": {"A": {"steps": ["a", "b"], "windwo": "1d"}}}, "Did you mean `window`"),
        (
            {"experiments": {"B": {"metrics": "revenue", "exposure": "seen"}}},
            "either `exposure` and `branch`",
        ),
    ],
)
def test_a_wrong_entry_is_refused_with_its_place(tmp_path, settings, words):
    with pytest.raises(UsageError, match=words):
        Project(tmp_path, report=settings)


def test_a_comparison_with_a_missing_day_says_so(tmp_path):
    project = Project(tmp_path)
    project.run(*(hit("a", day) for day in range(1, 10) if day != 2))
    assert "DAU, that day 1 Against a week before (0) 2026-03-03 has no active user." in text_of(project)


def test_waiting_and_erased_rows_are_named(tmp_path):
    project = Project(tmp_path, task={"start_date": "today -2 days"})
    project.run(hit("a", 1), hit("a", 2), hit("gone", 1))
    forgetting.forget(project.store, forgetting.find_person(project.store, ["gone"], []), print)
    project.run()
    project.run(*(hit(f"late{n}", 2) for n in range(8)))
    text = text_of(project)
    assert "DAU, that day 1 Too early to compare 2026-03-03 lacks 8 hits that came too late" in text
    assert "Waiting: came too late for their day 8 " in text
    assert "Erased on request 1 " in text


def test_one_day_without_users_makes_a_page_that_names_the_filter(tmp_path):
    project = Project(tmp_path, transforms=[{"field": "event", "values": ["test", "<b>"]}])
    project.run(hit("a", event="test"))
    assert "Filter 1: event is “test” or “<b>” 1 100.0%" in text_of(project)
    with pytest.raises(UsageError, match="cannot write"):
        write_report(project.config, tmp_path / "nowhere" / "day.html")

from datetime import date
from pathlib import Path

import polars as pl
import pytest

from usage_platform.config import parse_config, rules
from usage_platform.core.hit import with_fields

HITS = pl.DataFrame(
    {
        "client_id": ["a", "b", "c", "d"],
        "submission_date": [date(2026, 3, day) for day in (1, 2, 3, 4)],
        "country": ["NO", "DE", "NOR", None],
        "user_agent.is_crawler": [False, True, False, False],
        "revenue": [10.0, 9.5, None, 0.0],
        "properties.plan": ["pro", "free", None, "pro"],
    }
)


def chosen(test):
    """The clients for which a rule holds. It must be true or false for each."""
    answers = with_fields(HITS, test.meta.root_names()).with_columns(answer=test)
    assert answers["answer"].null_count() == 0
    return "".join(answers.filter("answer")["client_id"])


def configured(**settings):
    return parse_config(settings, Path("project"))


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (None, "abcd"),
        ("-- AND country = 'NO'\n", "abcd"),
        ("AND user_agent.is_crawler <> TRUE \n", "acd"),
        ("-- né\n/* x */ and country != 'DE' -- y\nAND revenue > 0", "a"),
        ("AND country = 'DE' OR revenue = 0 AND properties.plan = 'pro'", "bd"),
        ("AND(country = 'DE' OR revenue = 0) AND properties.plan = 'pro'", "d"),
        ("country != 'DE'", "ac"),
        ("WHERE submission_date > '2026-03-02'", "cd"),
        ("AND ids.never_sent IS NULL", "abcd"),
    ],
)
def test_custom_where_reads_as_if_appended(sql, expected):
    assert chosen(rules.selection(configured(extract={"custom_where": sql}))) == expected


@pytest.mark.parametrize(
    ("field", "operator", "value", "expected"),
    [
        ("user_agent.is_crawler", "!=", "yes", "acd"),
        ("Country", "==", "NO", "a"),
        ("country", "<>", "NO", "bc"),
        ("country", "is not", "NO", "bcd"),
        ("country", "IN", ["NO", "DE"], "ab"),
        ("country", "not_in", ["NO", "DE"], "c"),
        ("country", "like", "NO%", "ac"),
        ("country", "not regexp", ["^D", "R"], "a"),
        ("country", "is null", None, "d"),
        ("country", "!=", None, "abc"),
        ("revenue", ">=", "9.50", "ab"),
        ("submission_date", "<", "2026-03-03", "ab"),
        ("properties.Plan", "=", "pro", "ad"),
    ],
)
def test_where(field, operator, value, expected):
    where = [{"field": field, "operator": operator, "value": value}]
    assert chosen(rules.selection(configured(load={"where": where}))) == expected


def test_all_of_where_and_custom_where_must_hold():
    config = configured(
        extract={"custom_where": "AND client_id = 'a' OR client_id > 'b'"},
        load={"where": [{"field": "properties.plan", "value": "pro"}, {"field": "revenue", "value": 0}]},
    )
    assert chosen(rules.selection(config)) == "d"


@pytest.mark.parametrize(
    ("kind", "field", "values", "matching"),
    [
        ("filter", "country", ["NO"], "a"),
        ("filter", "country", ["no"], ""),
        ("filter", "country", ["A", "B", "C", "DE", "NOR"], "bc"),
        ("filter", "user_agent.is_crawler", ["yes"], "b"),
        ("filter", "revenue", ["10", "9.50"], "ab"),
        ("filter", "submission_date", ["2026-03-04"], "d"),
        ("filter", "ids.never_sent", ["x"], ""),
        ("filter_regexp", "country", ["O"], "ac"),
        ("filter_regexp", "country", [".*"], "abc"),
        ("filter_regexp", "country", [".*OR.*", "(?i)^de$"], "bc"),
        ("filter_regexp", "country", ["(?i)x", "no"], ""),
        ("filter_regexp", "country", ["(?P<x>D)", "(?P<x>R)"], "bc"),
        ("filter_regexp", "revenue", ["^10$"], "a"),
    ],
)
def test_a_filter_trashes_what_matches_or_with_exclude_no_the_rest(kind, field, values, matching):
    transform = {"type": kind, "field": field, "values": values}
    excluding, keeping = configured(transforms=[transform, transform | {"exclude": False}]).transforms
    assert chosen(rules.trashes(excluding)) == matching
    assert set(chosen(rules.trashes(keeping))) == set("abcd") - set(matching)


def test_usage_is_false_where_its_condition_is_null():
    config = configured(clients={"usage": {"Paid": "revenue > 0", "unpaid": "NOT revenue > 0"}})
    assert {name: chosen(test) for name, test in rules.usage(config).items()} == {"paid": "ab", "unpaid": "d"}

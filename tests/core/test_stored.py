"""Stores that earlier releases wrote still open, go on, and can be rebuilt from their archive."""

import re
import tarfile

import pytest

from tests.core import stored
from tests.core.checks import assert_like_reference, day, ledger_of
from tests.support import hit
from usage_platform.analysis import attribution, pages, query, revenue
from usage_platform.deliveries import corrections
from usage_platform.pipeline.records import days_under_other_settings
from usage_platform.store.migration import FORMAT_VERSION

# The columns that the days of an earlier format lack until they are redone.
ADDED_SINCE = {1: ("is_passive", "original_revenue", "is_repeat", "system.is_counted", "is_passive_only")}


def unpack(version, project):
    with tarfile.open(stored.FOLDER / f"format-{version}.tar.xz") as packed:
        packed.extractall(project.folder, filter="data")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_days_of_format_1_answer_todays_questions(project):
    unpack(1, project)
    load = stored.SETTINGS["load"] | {"stitching": []}
    project.configure(**stored.SETTINGS | {"load": load}, accounts={"key": "email"})
    config = project.config
    assert attribution("purchase", level="account", config=config).rows() == [("Direct", 1, 2.5)]
    assert revenue(unit="week", config=config)["revenue"].to_list() == [2.5]
    assert pages(config=config).select("path", "views").rows() == [(None, 2), ("/", 1), ("/cart", 1)]
    assert query("SELECT COUNT(*), COUNT(path) FROM page_views", config).row(0) == (4, 2)
    people = query("SELECT profile_id, sessions, account FROM people ORDER BY 1", config)
    assert people.rows() == [("a", 2, "a@x"), ("b", 2, None), ("c", 1, None)]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.slow
def test_a_stored_project_takes_one_more_day(project, cli, version):
    unpack(version, project)
    project.configure(**stored.SETTINGS)
    assert project.plan().stale == []
    assert days_under_other_settings(project.store.catalog, project.store.state.read()) == []

    # An open session goes on, a client is stitched to an old one, and the first week of retention ends.
    news = [hit("a", 14, "00:10"), hit("c", 14, ids__email="a@x")]
    project.deliver(stored.WITHDRAWN)
    project.run(*news, stored.FORGOTTEN)
    state = project.store.state.read()
    files = [stored.AS_JSON, stored.AS_CSV, stored.AS_PARQUET, news]
    assert_like_reference(project, files, stored.RULES, without=ADDED_SINCE.get(version, ()))
    assert (max(state.days), ledger_of(project).erased, ledger_of(project).rejected) == (day(14), 2, 1)

    if version in ADDED_SINCE:
        status = cli("status").out
        assert f"rules: 13 days, {day(1)} to {day(13)}" in status
        assert cli("redo", re.search(r"usage-platform redo (\S+)", status)[1]).code == 0
        assert "rules" not in cli("status").out
        assert_like_reference(project, files, stored.RULES)

    corrections.reset(project.store, print)
    project.run()
    assert_like_reference(project, files, stored.RULES)

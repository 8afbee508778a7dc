"""No day's rows stay in memory because of a reference cycle: the command rarely looks for those."""

import gc
from datetime import date

import polars as pl
import pytest

from tests.support import hit
from usage_platform.pipeline import writer
from usage_platform.sample.exports import write_export
from usage_platform.sample.story import tell_story


@pytest.mark.parametrize("form", ["native", "segment", "ga4", "snowplow", "posthog", "mixpanel", "amplitude"])
def test_a_run_leaves_no_rows_to_the_garbage_collector(project, monkeypatch, form):
    # Takes the ways that large files take.
    monkeypatch.setattr("usage_platform.sources.json.parsing.MANY_LINES", 2)
    monkeypatch.setattr("usage_platform.sources.json.parsed_copy.LEAST_LINES", 2)
    write_export(tell_story(date(2026, 3, 3), days=2, seed=1, size=0.05), form, project.folder / "inbox")
    project.configure(source={"format": form}, first_day="2026-03-02", task={"end_date": "2026-03-04"})
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        project.run()
        gc.collect()
        held = [each for each in gc.garbage if isinstance(each, pl.Series | pl.DataFrame) and len(each)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
    assert (len(held), project.table("hits").is_empty()) == (0, False)


def test_few_kept_hits_wait_for_their_check_without_the_text_of_the_others(project, monkeypatch):
    monkeypatch.setattr(writer, "_AUDIT_ROWS", 10)
    copied = []
    monkeypatch.setattr(writer, "detached", lambda rows: copied.append(rows.columns) or rows)
    project.run(*(hit(None if number else "a", day) for number in range(10) for day in (1, 2)))
    assert any("session.id" in columns for columns in copied)

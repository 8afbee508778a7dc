"""A run holds few rows at a time, and none in a reference cycle: the command rarely looks for those."""

import gc
import json
from dataclasses import asdict
from datetime import date

import polars as pl
import pytest

from tests.support import hit
from usage_platform.pipeline import raw, writer
from usage_platform.sample.exports import write_export
from usage_platform.sample.story import tell_story
from usage_platform.sources import to_hits
from usage_platform.sources.reading import Reading
from usage_platform.store.pieces import Piece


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


def test_a_day_of_text_is_parsed_in_slices_and_gives_the_same_hits(project, monkeypatch):
    project.run(*(hit(f"client-{number}", properties={f"key_{number}": "x"}) for number in range(7)))
    state = project.store.state.read()
    (day,) = state.days
    pieces = raw.pieces_of(project.store, state, day, state.deliveries)
    whole = raw.read_day(pieces, day, state.key)

    heights, read_parsed = [], Piece.read_parsed
    monkeypatch.setattr(Piece, "read_parsed", lambda piece: heights.append(piece.rows) or read_parsed(piece))
    monkeypatch.setattr(raw, "_ROWS_AT_ONCE", 2)
    assert raw.read_day(pieces, day, state.key).equals(whole)
    assert (max(heights) <= 2, sum(heights)) == (True, 7)


def test_hits_of_lines_without_a_parsed_copy_share_their_text(monkeypatch):
    monkeypatch.setattr("usage_platform.sources.hits.SLICE_LINES", 500)
    lines = [json.dumps({"tstamp": "2026-01-31", "client_id": "c" * 100})] * 1000
    hits = to_hits(pl.DataFrame({"_json": lines}), asdict(Reading("native", {}, None)), b"")
    _, _, *texts = hits["client_id"].to_arrow(compat_level=pl.CompatLevel.newest()).buffers()
    assert (hits["client_id"].count(), sum(each.size for each in texts) < 1000) == (1000, True)

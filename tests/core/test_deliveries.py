"""What makes a file a delivery of its own, and what is said of one that changes or is damaged."""

import json

import polars as pl
import pytest

from tests.support import hit
from usage_platform.core.errors import StoreError
from usage_platform.deliveries.intake import take_in


@pytest.mark.parametrize(("column", "hits"), [("site_id", 2), ("batch", 1)])
def test_equal_bytes_count_again_only_under_a_folder_that_is_a_field(project, column, hits):
    for value in "xy":
        folder = project.folder / "inbox" / f"{column}={value}"
        folder.mkdir()
        (folder / "a.csv").write_text("client_id,tstamp\na,2026-03-02 12:00:00\n")
    project.run()
    assert project.table("hits").height == hits


def test_a_damaged_archive_file_is_named_with_the_mend(project):
    pl.DataFrame([hit("a")]).write_parquet(project.folder / "inbox" / "day.parquet")
    take_in(project.store, print)
    [copy] = project.folder.glob("warehouse/archive/*/*.parquet")
    copy.write_bytes(b"PAR1" + b"\xff" * 60 + copy.read_bytes()[64:])
    with pytest.raises(StoreError, match=r"inbox/day\.parquet is damaged.*withdraw \w+"):
        project.run()


def test_too_many_keys_within_texts_are_named_with_the_mend(project, monkeypatch):
    monkeypatch.setattr("usage_platform.sources.hits.SLICE_LINES", 2)
    monkeypatch.setattr("usage_platform.sources.limits.COLUMNS", 10)
    lines = [json.dumps({**hit("a"), "properties": json.dumps({f"k{n}": 1})}, default=str) for n in range(30)]
    (project.folder / "inbox" / "day.json").write_text("\n".join(lines))
    with pytest.raises(StoreError, match=r"inbox/day\.json: it has over 10 columns.*withdraw \w+"):
        project.run()


def test_rejected_rows_are_counted_by_kind_and_their_values_stay_in_the_table(project):
    bad = "".join(f"user{n}@example.com,a\n" for n in range(3))
    (project.folder / "inbox" / "day.csv").write_text(f"tstamp,client_id\n2026-01-05,a\n,b\n{bad}")
    take_in(project.store, print)
    counts = project.store.state.read().rejections.counts
    assert list(counts.items()) == [("unreadable time", 3), ("missing time", 1)]
    assert "unreadable time: user0@example.com" in project.table("rejected")["reason"]

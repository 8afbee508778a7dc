"""The parsed copy that the archive keeps of JSON lines never outlives them, or their settings."""

import polars as pl
import pytest

from tests.core.checks import day
from tests.core.test_forget import traces
from tests.support import hit
from usage_platform.deliveries import corrections, forgetting
from usage_platform.sources.json import parsed_copy, parsing


@pytest.fixture
def copied(project, monkeypatch):
    monkeypatch.setattr(parsing, "MANY_LINES", 1)
    monkeypatch.setattr(parsed_copy, "LEAST_LINES", 1)
    project.configure(source={"format": "segment"})
    calls = [{"anonymousId": name, "device": f"{name}-phone"} for name in ("ada-lovelace", "bob")]
    project.run(
        *({"timestamp": hit("")["tstamp"], "context": {"own": each["device"]}, **each} for each in calls)
    )
    (part,) = project.folder.glob("warehouse/archive/*/*.parquet")
    assert "_parsed.anonymousId" in pl.read_parquet_schema(part)
    return project


def test_forget_leaves_no_trace_in_the_copy(copied):
    forgetting.forget(copied.store, forgetting.find_person(copied.store, ["ada-lovelace"], []), print)
    copied.run()
    assert traces(copied, "ada-lovelace") == []
    assert copied.table("hits")["client_id"].to_list() == ["bob"]


def test_new_settings_read_what_the_copy_left_out(copied):
    copied.configure(source={"format": "segment", "columns": {"client_id": "context.own"}})
    corrections.redo(copied.store, day(1), print)
    copied.run()
    assert sorted(copied.table("hits")["client_id"]) == ["ada-lovelace-phone", "bob-phone"]

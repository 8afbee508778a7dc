"""The parts of the BigQuery store that need no server. They load Google's client, which takes a while."""

import subprocess
import sys
from datetime import date, timedelta

import polars as pl
import pytest

from tests.support import Project
from usage_platform.core.errors import StoreError

pytestmark = pytest.mark.bigquery


def test_the_store_loads_neither_dagster_nor_pandera():
    code = "import sys, usage_platform.store.bigquery; print({'dagster', 'pandera'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_missing_credentials_are_told_their_mend_and_never_quoted(tmp_path, monkeypatch):
    from google.auth.exceptions import DefaultCredentialsError

    def none_found(*arguments, **options):
        raise DefaultCredentialsError("cannot parse: PRIVATE KEY")

    monkeypatch.setattr("google.auth.default", none_found)
    monkeypatch.delenv("BIGQUERY_EMULATOR_HOST", raising=False)
    project = Project(tmp_path, store={"type": "bigquery"}, load={"dataset_id": "usage"})
    for use in (project.run, project.store.state.read, lambda: project.store.tables.scan("hits")):
        with pytest.raises(StoreError, match="gcloud auth application-default login") as raised:
            use()
        assert "PRIVATE" not in str(raised.value)
        assert raised.value.__suppress_context__


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("a", pl.Datetime("us")),
        ("a", pl.Duration()),
        ("a", pl.UInt64()),
        ("a", pl.List(pl.List(pl.String))),
        ("properties.a` b", pl.String()),
    ],
)
def test_columns_that_bigquery_would_refuse_or_misread_are_refused(name, dtype):
    from usage_platform.store.bigquery.schema import fields_of

    with pytest.raises(StoreError, match="column"):
        fields_of({name: dtype}, {})


def test_a_new_field_goes_to_the_end_of_its_record_and_no_type_changes():
    from usage_platform.store.bigquery.schema import dtypes_of, fields_of, widened

    old = fields_of({"ids.z": pl.String(), "n": pl.Int32()}, {"ids.z": "Edited by its owner."})
    new = widened(old, fields_of({"ids.a": pl.String(), "ids.z": pl.String()}, {}))
    assert list(dtypes_of(new)) == ["ids.z", "ids.a", "n"]
    assert new[0].fields[0].description == "Edited by its owner."
    with pytest.raises(StoreError, match="is INTEGER in BigQuery"):
        widened(old, fields_of({"n": pl.String()}, {}))


def test_spans_end_at_gaps_and_at_the_size_limit():
    from usage_platform.store.bigquery.spans import MAX_BYTES, spans

    sizes = {date(2026, 1, 1) + timedelta(days=n): MAX_BYTES // 2 for n in (0, 1, 2, 4)}
    assert [(span.first.day, span.last.day) for span in spans(sizes)] == [(1, 3), (5, 5)]
    assert [(span.first.day, span.last.day) for span in spans(sizes, sizes)] == [(1, 2), (3, 3), (5, 5)]

"""Each table's schema refuses broken rows, and then nothing is published."""

from datetime import timedelta

import polars as pl
import pytest

from tests.core.checks import contents, day, rows
from tests.support import Project, hit
from usage_platform.config import parse_config
from usage_platform.core.errors import AuditError
from usage_platform.pipeline.audit import audit
from usage_platform.pipeline.day_cache import DayCache
from usage_platform.tables.catalog import Catalog

SETTINGS = {
    "load": {"stitching": [{"key": "email"}], "ids": ["email"]},
    "source": {"columns": {"order_id": "order_id"}},
    "clients": {"dimensions": ["properties.plan"]},
}
TABLES = Catalog(parse_config(SETTINGS, "/")).tables
DAILY_TABLES = [name for name, table in TABLES.items() if table.day_column]
A_DAY = timedelta(days=1)
# A table, a column, and a wrong value for it.
FAULTS = [
    ("rejected", "row_number", 0),
    ("raw_hits", "submission_date", day(99)),
    ("raw_hits", "active_seconds", -1),
    ("raw_hits", "revenue", float("nan")),
    ("hits", "tstamp", pl.col("tstamp") + A_DAY),
    ("hits", "session.id", None),
    ("hits", "session.number", 0),
    ("hits", "system.status", 1),
    ("hits", "system.is_counted", False),
    ("trash", "system.status", 0),
    ("trash", "system.status", 4),
    ("user_history", "session_number", 0),
    ("user_history", "session_date", day(-5)),
    ("user_history", "first_seen_date", day(99)),
    ("user_history", "sample_id", 100),
    ("open_sessions", "hits", 0),
    ("sessions", "session_date", day(99)),
    ("sessions", "end_tstamp", pl.col("start_tstamp") - A_DAY),
    ("sessions", "end_tstamp", pl.col("start_tstamp") + A_DAY * 2),
    ("sessions", "pageviews", 99),
    ("sessions", "exit_url", None),
    ("sessions", "channel_group", "Carrier pigeon"),
    ("id_links", "first_seen_date", day(99)),
    ("profiles", "profile_id", ""),
    ("profile_moves", "profile_first_seen_date", day(99)),
    ("passive_daily", "hits", 0),
    ("event_times", "tstamps", pl.col("tstamps").list.head(0)),
    ("clients_daily", "sessions_started", 99),
    ("clients_daily", "second_seen_date", None),
    ("clients_daily", "active_hours_sum", 5),
    ("clients_last_seen", "days_seen_bits", 0),
    ("clients_last_seen", "days_seen_bits", 1 << 28),
    ("clients_last_seen", "days_visited_5_uri_bits", 0b111),
    ("clients_last_seen", "is_weekday_regular_v1", True),
    ("retention", "kind", "old"),
    ("retention", "period", 2),
    ("retention", "n_week_clients", 99),
    ("retention", "retention", 0.01),
]


def visit(number):
    fields = {"ids__email": "ada@x", "page__url__raw": "https://shop.test/", "active_seconds": 3}
    return [hit("ada-cookie", number, "23:50", hit_id="h", **fields), hit(None, number), {"client_id": "b"}]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sound"), **SETTINGS)
    project.run(
        *visit(1),
        *visit(14),
        hit("ada-phone", 2, ids__email="ada@x"),
        hit("server", 1, is_passive=True, revenue=9, order_id="T1", properties__plan="pro"),
    )
    return {name: table.conform(project.table(name)) for name, table in TABLES.items()}


@pytest.mark.parametrize(("table", "column", "wrong"), FAULTS, ids=lambda each: str(each)[:24])
def test_a_wrong_value_is_refused(sound, table, column, wrong):
    frame = sound[table].tail(1)
    value = wrong if isinstance(wrong, pl.Expr) else pl.lit(wrong, frame.schema[column])
    with pytest.raises(AuditError) as refusal:
        audit(TABLES[table], frame.with_columns(value.alias(column)))
    assert refusal.value.table == table
    assert refusal.value.rule in {*TABLES[table].rules}
    assert len(refusal.value.sample) == 1
    assert "ada" not in repr(refusal.value)


@pytest.mark.parametrize("table", TABLES)
def test_a_wrong_shape_is_refused_whatever_the_environment_says(sound, table, monkeypatch):
    monkeypatch.setenv("PANDERA_VALIDATION_ENABLED", "False")
    frame, column = sound[table], sound[table].columns[0]
    audit(TABLES[table], frame)
    broken = [
        frame.drop(column),
        frame.with_columns(stray=1),
        frame.with_columns(pl.lit(1).alias(column)),
        frame.with_columns(frame[column].clear(frame.height)),
    ]
    if table not in ("rejected", "raw_hits", "trash"):
        broken.append(pl.concat([frame, frame]))
    for each in broken:
        with pytest.raises(AuditError):
            audit(TABLES[table], each)


@pytest.mark.parametrize(("table", "shards"), [*((table, None) for table in DAILY_TABLES), ("hits", 2)])
def test_a_refused_table_stops_the_whole_run_from_publishing(project, monkeypatch, table, shards):
    project.configure(**SETTINGS, engine={"shards": shards})
    project.run(*visit(1))
    folder, put = project.folder / "warehouse", DayCache.put
    before = [contents(folder / name) for name in DAILY_TABLES]

    def put_broken(cache, spec, day, frame, *rest):
        put(cache, spec, day, frame.with_columns(stray=1) if spec.name == table else frame, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(DayCache, "put", put_broken)
        with pytest.raises(AuditError, match=f"^{table}.*Nothing of this run was published"):
            project.run(hit("b", 1))
    assert [contents(folder / name) for name in DAILY_TABLES] == before
    assert rows(project, "clients_daily", "client_id") == ["ada-cookie"]

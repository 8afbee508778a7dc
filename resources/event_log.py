"""Dagster's SQLite event log: a quicker way to write to it, and the class that older homes name."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy

_BUSY_SECONDS = 30
_INDEX = "index"
# Dagster does not document these. Where one is missing, its event log works as it comes.
_METHODS = ("conn_string_for_shard", "run_connection", "index_connection", "has_table")


@contextmanager
def reusing_connections(instance: dg.DagsterInstance) -> Iterator[None]:
    """Keeps the event log's connections open meanwhile, if it is SQLite. Any other is left alone.

    Dagster makes a new engine for each statement, which costs a year of small days more than computing them.
    """
    storage: Any = instance.event_log_storage
    if not all(hasattr(storage, name) and name not in vars(storage) for name in _METHODS):
        yield
        return
    connect_to_run = storage.run_connection

    @cache
    def engine(shard: str) -> sqlalchemy.Engine:
        # Dagster's own connection makes the tables.
        with connect_to_run(shard):
            made = _engine(storage.conn_string_for_shard(shard))
        stack.callback(made.dispose)
        return made

    hooks = {
        "run_connection": lambda run_id: engine(run_id).begin(),
        "index_connection": lambda: engine(_INDEX).begin(),
        "has_table": cache(storage.has_table),
    }
    with ExitStack() as stack:
        for name, hook in hooks.items():
            setattr(storage, name, hook)
            stack.callback(delattr, storage, name)
        yield


def _engine(url: str) -> sqlalchemy.Engine:
    engine = sqlalchemy.create_engine(url, connect_args={"timeout": _BUSY_SECONDS})
    # With a write-ahead log this cannot corrupt; a power cut may lose the last few events.
    sqlalchemy.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = NORMAL"))
    return engine


def __getattr__(name: str) -> type:
    """Gives `EventLog`, which the `dagster.yaml` of release 0.1.0 names. Making it takes a moment."""
    if name != "EventLog":
        raise AttributeError(name)
    return _stock_event_log()


@cache
def _stock_event_log() -> type:
    """Dagster's default event log, configured by `home` as that file has it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "dagster.yaml").touch()
        with dg.DagsterInstance.from_config(folder) as default:
            stock: Any = type(default.event_log_storage)

    class EventLog(stock):  # type: ignore[misc]
        @classmethod
        def config_type(cls) -> dict[str, Any]:
            return {"home": dg.StringSource}

        @classmethod
        def from_config_value(cls, inst_data: object, config_value: Mapping[str, str]) -> object:
            return stock(str(Path(config_value["home"], "history", "runs")), inst_data)

    return EventLog

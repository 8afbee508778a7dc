"""The resource through which assets write to the store."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import dagster as dg
from sqlalchemy.exc import SQLAlchemyError

from usage_platform.orchestration.names import HEARTBEAT_TAG
from usage_platform.orchestration.sensing import HEARTBEAT_SECONDS
from usage_platform.store import Store


@dataclass
class StoreWriter:
    store: Store
    on_day: Callable[[date], None]
    _held: ExitStack = field(default_factory=ExitStack)

    @contextmanager
    def locked(self, notify: Callable[[str], None]) -> Iterator[Store]:
        with self._held:
            self._held.enter_context(self.store.lock(notify))
            yield self.store

    def release(self) -> None:
        self._held.close()


def store_writer(store: Store, on_day: Callable[[date], None]) -> dg.ResourceDefinition:
    @dg.resource(description="The store, and its one writer's lock.")
    def resource(context: dg.InitResourceContext) -> Iterator[StoreWriter]:
        writer = StoreWriter(store, on_day)
        try:
            with _heartbeat(context):
                yield writer
        finally:
            # Dagster abandons an asset's generator when a publish fails, so its `with` may never end.
            writer.release()

    return resource


@contextmanager
def _heartbeat(context: dg.InitResourceContext) -> Iterator[None]:
    """Lets the sensor tell a long run from one whose process was killed, on whatever machine it ran."""
    instance, run, stopped = context.instance, context.run, threading.Event()

    def beat() -> None:
        while instance and run and not stopped.wait(HEARTBEAT_SECONDS):
            # One missed beat must not end the thread, or the sensor would fail a live run.
            with suppress(SQLAlchemyError, dg.DagsterError):
                instance.add_run_tags(run.run_id, {HEARTBEAT_TAG: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"})

    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()

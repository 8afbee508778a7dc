"""The resource through which assets, sensors and the I/O manager reach a project's store."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, date, datetime
from typing import Any, Protocol, Self

import dagster as dg
from sqlalchemy.exc import SQLAlchemyError

from usage_platform.config import Config, load_config
from usage_platform.orchestration.dagster_names import HEARTBEAT_TAG
from usage_platform.orchestration.sensing import HEARTBEAT_SECONDS
from usage_platform.store import Store, open_store


class ClientResource(Protocol):
    """dagster-gcp's `BigQueryResource`, which takes too long to import for a local project."""

    def get_client(self) -> AbstractContextManager[Any]: ...


class StoreResource(dg.ConfigurableResource["StoreResource"]):
    """A project's settings and its store."""

    # Read at each use. Without it, `$USAGE_PLATFORM_CONFIG` or `./usage.yaml` is.
    config_file: str | None = None
    # Settings that are loaded already, in place of a file.
    settings: dg.ResourceDependency[Config | None] = None  # type: ignore[assignment]
    # Gives the client, the credentials and the location for a store or a source in BigQuery.
    bigquery: dg.ResourceDependency[ClientResource | None] = None  # type: ignore[assignment]
    # Called as each day is computed.
    on_day: dg.ResourceDependency[Callable[[date], None] | None] = None  # type: ignore[assignment]

    def read_settings(self) -> Config:
        return self.settings or load_config(self.config_file)

    @contextmanager
    def open(self) -> Iterator[Store]:
        """The store under today's settings. Writing to it needs its lock too."""
        with self._clients():
            yield open_store(self.read_settings())

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        with heartbeat(context.instance, context.run):
            yield self

    def _clients(self) -> AbstractContextManager[None]:
        if self.bigquery is None:
            return nullcontext()
        from usage_platform.store.bigquery.connection import clients_from

        return clients_from(self.bigquery.get_client)


@contextmanager
def heartbeat(instance: dg.DagsterInstance | None, run: dg.DagsterRun | None) -> Iterator[None]:
    """Renews a tag of the run, by which the sensor tells a long run from one whose process was killed."""
    stopped = threading.Event()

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

"""The one row that holds the writer's lock, as a lease that expires, and a pointer to the store's state."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from google.api_core.exceptions import Conflict
from google.cloud import bigquery

from usage_platform.core.errors import StoreError
from usage_platform.store.bigquery.connection import Parameters, explained, retrying
from usage_platform.store.bigquery.dataset import LABEL, STATE, Dataset

# Inserts never conflict in BigQuery, so the table and its only row are made in one step.
_CREATE = f"""CREATE TABLE IF NOT EXISTS {{table}}
OPTIONS (labels = [('{LABEL}', '{STATE}')], description = 'Lock and state pointer. Do not edit.')
AS SELECT GENERATE_UUID() AS store_id, '' AS holder, '' AS previous_holder, TIMESTAMP_SECONDS(0) AS expires,
  '' AS state"""
# Only BigQuery's clock counts.
_EXTEND = "expires = TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL @seconds SECOND)"
_TAKE = f"""UPDATE {{table}}
SET previous_holder = IF(holder = @holder, previous_holder, holder), holder = @holder, {_EXTEND}
WHERE holder = @holder OR expires < CURRENT_TIMESTAMP()"""
_RENEW = f"UPDATE {{table}} SET {_EXTEND} WHERE holder = @holder"
_SAVE = f"UPDATE {{table}} SET state = @pointer, {_EXTEND} WHERE holder = @holder"
_RELEASE = "UPDATE {table} SET expires = TIMESTAMP_SECONDS(0) WHERE holder = @holder"
_LONGEST_PAUSE_SECONDS = 15


def read_row(dataset: Dataset) -> dict[str, Any]:
    """Empty before the first run. Listing rows starts no job and costs nothing."""
    if (table := dataset.find(STATE)) is None:
        dataset.missing()
        return {}
    rows = [dict(row) for row in dataset.client.list_rows(table)]
    if len(rows) != 1:
        raise StoreError(f"{dataset.path(STATE)} has {len(rows)} rows, not one. Restore it by time travel.")
    return rows[0]


class Lease:
    """Held once. A thread renews it, so it runs out only if this process is killed or cut off."""

    def __init__(self, dataset: Dataset, seconds: int) -> None:
        self.holder = secrets.token_hex(16)
        self._dataset, self._seconds = dataset, seconds
        self._table = f"`{dataset.path(STATE)}`"
        self._renewed = 0.0
        # Two updates of the row at once would clash.
        self._updating = threading.Lock()

    def create_row(self) -> None:
        with suppress(Conflict):
            retrying(self._dataset.connection.run)(_CREATE.format(table=self._table))

    @contextmanager
    def held(self, notify: Callable[[str], None]) -> Iterator[None]:
        done = threading.Event()
        heartbeat = threading.Thread(target=self._keep, args=[done], daemon=True)
        self._take(notify)
        try:
            heartbeat.start()
            yield
        finally:
            done.set()
            heartbeat.join()
            # If this fails the lease runs out, and the error that ended the run is the one to show.
            with suppress(StoreError), explained("unlock the store"):
                self._update(_RELEASE)

    def confirm(self) -> None:
        """Raises if another writer may have the lock. Asks BigQuery only if the last renewal is old."""
        if time.time() - self._renewed > self._seconds / 2:
            self._require(_RENEW)

    def write(self, sql: str, parameters: Parameters) -> bigquery.QueryJob:
        """Runs a statement under a fresh lease, which it cannot outlast even if this process is killed."""
        self._require(_RENEW)
        return self._dataset.connection.run(sql, parameters, job_timeout_ms=self._seconds * 900)

    def point_to(self, pointer: str) -> None:
        """Makes a stored state the current one, unless the lock is lost."""
        self._require(_SAVE, pointer=pointer)

    def _take(self, notify: Callable[[str], None]) -> None:
        pause = 0
        while not self._update(_TAKE):
            if not pause:
                notify(
                    f"Another run is writing to {self._dataset.id}. Waiting for it. If it was killed, "
                    f"its lock runs out within {self._seconds} seconds."
                )
            pause = min(pause + 1, _LONGEST_PAUSE_SECONDS)
            time.sleep(pause)

    def _keep(self, done: threading.Event) -> None:
        while not done.wait(self._seconds / 3):
            # The next write finds out for itself whether the lease is lost.
            with suppress(StoreError), explained("renew the lock"):
                self._update(_RENEW)

    def _require(self, sql: str, **values: str) -> None:
        if not self._update(sql, **values):
            raise StoreError(
                f"This run's lock on {self._dataset.id} ran out and another run took it, so this one stops. "
                "The next run repairs what is left. If it happens again, raise store.lease_seconds."
            )

    def _update(self, sql: str, **values: str) -> bool:
        parameters: Parameters = {"holder": self.holder, "seconds": self._seconds, **values}
        with self._updating:
            started = time.time()
            job = retrying(self._dataset.connection.run)(sql.format(table=self._table), parameters)
            self._renewed = started if job.num_dml_affected_rows else 0
        return bool(job.num_dml_affected_rows)

"""The BigQuery store's state and lock, which lie in one row of the dataset."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from upath import UPath

from usage_platform.config import Config
from usage_platform.core.errors import StoreError
from usage_platform.store.bigquery.connection import explained, retrying
from usage_platform.store.bigquery.dataset import STATE, Dataset
from usage_platform.store.bigquery.folder import claim
from usage_platform.store.bigquery.lease import Lease, read_row, state_in
from usage_platform.store.state import State, StateStore


class BigQueryState(StateStore):
    def __init__(self, config: Config, root: UPath, dataset: Dataset) -> None:
        self._config, self._root, self.dataset = config, root, dataset
        self._held: Lease | None = None

    @contextmanager
    def lock(self, notify: Callable[[str], None]) -> Iterator[None]:
        with ExitStack() as stack:
            with explained("lock the store"):
                lease = Lease(self.dataset, self._config.store.lease_seconds)
                if STATE in (missing := self.dataset.missing()):
                    self._require_unused(missing)
                    lease.create_row()
                stack.enter_context(lease.held(notify))
                self._held = lease
                stack.callback(setattr, self, "_held", None)
                claim(self._root, read_row(self.dataset)["store_id"], self.dataset.id)
            yield

    def confirm_lock(self) -> None:
        with explained("renew the lock"):
            self.lease.confirm()

    def read(self) -> State:
        with explained("read the store's state"):
            return state_in(read_row(self.dataset), self.dataset.path(STATE))

    def write(self, state: State) -> None:
        with explained("write the store's state"), tempfile.TemporaryDirectory() as scratch:
            retrying(self.lease.save)(state, Path(scratch))

    @property
    def is_locked(self) -> bool:
        return self._held is not None

    @property
    def lease(self) -> Lease:
        if self._held is None:
            raise RuntimeError("Writing to the store needs its lock.")
        return self._held

    def _require_unused(self, missing: Sequence[str]) -> None:
        if present := [self.dataset.ids[name] for name in self.dataset.data_tables if name not in missing]:
            raise StoreError(
                f"{self.dataset.id} holds {', '.join(present)} but no {STATE}, which says what they were "
                "built from. Restore it by time travel, or start anew in another dataset and folder."
            )
        self.dataset.require_lasting_tables()

"""The local store's `state.json` and lock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from usage_platform.core.errors import DamagedStoreError, StoreError
from usage_platform.core.paths import locate, write_atomically
from usage_platform.store.disk import explaining_a_full_disk
from usage_platform.store.state import BIGQUERY_MARK, HOW_TO_MOVE, State, StateStore
from usage_platform.tables.catalog import Catalog

_OWN_NAMES = {"hits_longterm", "archive", "staging", "replaced"}


class StateFile(StateStore):
    def __init__(self, catalog: Catalog) -> None:
        self._folder, self._own_names = Path(catalog.config.store.path), _OWN_NAMES | catalog.tables.keys()
        self._state_file = self._folder / "state.json"

    @contextmanager
    def lock(self, notify: Callable[[str], None], *, reclaim: bool = False) -> Iterator[None]:
        from filelock import FileLock, Timeout

        self._folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._folder / "lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            notify(f"Another run is writing to {self._folder}. Waiting for it.")
            lock.acquire()
        try:
            with explaining_a_full_disk(self._folder):
                if not reclaim and not self._state_file.exists():
                    self.write(self.read())
                yield
        finally:
            lock.release()

    def read(self) -> State:
        # Listed first, since a first run writes the state before anything else.
        names = {entry.name for entry in self._folder.glob("*")}
        if self._state_file.name in names:
            return State.parse(self._state_file.read_bytes(), str(self._state_file))
        if BIGQUERY_MARK in names:
            raise StoreError(
                f"{self._folder} belongs to a BigQuery store. Change store.type back. {HOW_TO_MOVE}"
            )
        if found := sorted(self._own_names & names):
            raise DamagedStoreError(
                f"{self._folder} holds {', '.join(found)} but no state.json. If it is no store of "
                "usage-platform, set store.path to a new folder."
            )
        return State()

    def write(self, state: State) -> None:
        write_atomically(locate(str(self._state_file)), state.model_dump_json().encode())

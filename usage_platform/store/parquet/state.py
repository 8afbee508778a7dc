"""The local store's `state.json` and lock."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from usage_platform.core.errors import StoreError
from usage_platform.store.disk import explaining_a_full_disk
from usage_platform.store.state import State, StateStore
from usage_platform.tables.catalog import Catalog

_OWN_NAMES = {"hits_longterm", "archive", "staging", "replaced"}


class StateFile(StateStore):
    def __init__(self, catalog: Catalog) -> None:
        self._folder, self._own_names = Path(catalog.config.store.path), _OWN_NAMES | catalog.tables.keys()
        self._state_file = self._folder / "state.json"

    @contextmanager
    def lock(self, notify: Callable[[str], None]) -> Iterator[None]:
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
                self._claim_folder()
                yield
        finally:
            lock.release()

    def read(self) -> State:
        try:
            return State.parse(self._state_file.read_bytes(), str(self._state_file))
        except FileNotFoundError:
            return State()

    def write(self, state: State) -> None:
        draft = self._state_file.with_suffix(".new")
        with draft.open("wb") as file:
            file.write(state.model_dump_json().encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._state_file)

    def _claim_folder(self) -> None:
        """Runs delete what the state does not list, so they must not start on files that no state lists."""
        if self._state_file.exists():
            return
        if foreign := sorted(self._own_names & {entry.name for entry in self._folder.iterdir()}):
            raise StoreError(
                f"{self._folder} holds {', '.join(foreign)} but no state.json, so it is no store of "
                "usage-platform, or a damaged one. Set store.path to a new folder, or restore state.json."
            )
        self.write(State())

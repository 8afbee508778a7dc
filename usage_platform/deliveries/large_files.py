"""Reads large, new files ahead of their turn, since the start and the end of each keep only one core busy."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from usage_platform import sources
from usage_platform.core.errors import InputError
from usage_platform.deliveries.arrivals import FileArrival
from usage_platform.deliveries.identifiers import Digest
from usage_platform.store import Store
from usage_platform.store.files import scratch_folder

if TYPE_CHECKING:
    from usage_platform.sources import Split

_FILES_AT_ONCE = 2


@dataclass(frozen=True)
class Read:
    digest: str
    parts: Path
    # An error counts only if the bytes turn out to be new.
    split: "Split | InputError"


class ReadAhead:
    """Digests and splits some files, which must be asked for in their order. Close it to stop."""

    def __init__(self, store: Store, arrivals: Sequence[FileArrival]) -> None:
        self._store, self._waiting = store, deque(arrivals)
        self._threads, self._stop = ThreadPoolExecutor(_FILES_AT_ONCE), Event()
        self._begun: dict[str, tuple[Future[Read], ExitStack]] = {}
        for _ in range(_FILES_AT_ONCE):
            self._begin_next()

    @contextmanager
    def of(self, name: str) -> Iterator[Future[Read] | None]:
        """A file's reading, whose parts last as long as the block. None if it is not one of the files."""
        if name not in self._begun:
            yield None
            return
        reading, scratch = self._begun[name]
        wait([reading])
        self._begin_next()
        with scratch:
            yield reading
        del self._begun[name]
        if not self._begun:
            _give_back_memory()

    def close(self) -> None:
        self._stop.set()
        self._threads.shutdown(cancel_futures=True)
        for _, scratch in self._begun.values():
            scratch.close()

    def _begin_next(self) -> None:
        if self._waiting:
            arrival, scratch = self._waiting.popleft(), ExitStack()
            folder = scratch.enter_context(scratch_folder(self._store.root))
            # The readers are loaded here, since two threads that import one package can block each other.
            split = partial(sources.split_file, timezone=self._store.config.timezone, stop=self._stop)
            self._begun[arrival.name] = self._threads.submit(_read, split, arrival, folder), scratch


def _read(split_file: Callable[..., "Split"], arrival: FileArrival, scratch: Path) -> Read:
    file, parts = arrival.local_copy(scratch), scratch / "parts"
    digest = Digest(file)
    try:
        split = split_file(file, arrival.source, into=parts, name=arrival.name, on_read=digest.offer)
    except InputError as error:
        return Read(digest.up_to(), parts, error)
    return Read(digest.up_to(), parts, split)


def _give_back_memory() -> None:
    """Arrow keeps what it has freed, and a build has no use for that."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()

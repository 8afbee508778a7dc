"""Checks and writes computed days in the background, while the next one is computed."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType

import polars as pl

from usage_platform.core.hit import RARE
from usage_platform.core.paths import AnyPath
from usage_platform.pipeline.audit import audit
from usage_platform.store.files import write_files
from usage_platform.tables.ordering import detached
from usage_platform.tables.table import Table

# A pandera pass has a fixed cost, so small days are checked together. All are before any is published.
_AUDIT_ROWS = 50_000


class BackgroundWriter:
    """Checks and writes on one thread. Leaving the `with` block waits until all is done."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._pending: dict[str, Future[None]] = {}
        # The days that wait to be checked.
        self._attached: dict[Table, list[pl.DataFrame]] = defaultdict(list)
        self._detached: dict[Table, list[pl.DataFrame]] = defaultdict(list)

    def __enter__(self) -> "BackgroundWriter":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._thread.shutdown(cancel_futures=error is not None)
        if error is None:
            for future in self._pending.values():
                future.result()
            for table in [*(self._detached | self._attached)]:
                self._audit(table)

    def submit(
        self,
        table: Table,
        frame: pl.DataFrame,
        files: Mapping[AnyPath, int],
        fields: Collection[str],
        is_read_often: bool,
    ) -> None:
        """Checks a day, and writes it if there are files. One day per table waits at most, for memory."""
        self.wait(table.name)
        self._pending[table.name] = self._thread.submit(
            self._stage, table, frame, files, fields, is_read_often
        )

    def wait(self, table: str) -> None:
        if table in self._pending:
            self._pending.pop(table).result()

    def _stage(
        self,
        table: Table,
        frame: pl.DataFrame,
        files: Mapping[AnyPath, int],
        fields: Collection[str],
        is_read_often: bool,
    ) -> None:
        self._attached[table].append(frame.drop(RARE, strict=False))
        if sum(map(len, self._attached[table] + self._detached[table])) >= _AUDIT_ROWS:
            self._audit(table)
            if table.is_large:
                self._detach()
        if files:
            write_files(frame, files, fields, is_read_often=is_read_often)

    def _audit(self, table: Table) -> None:
        audit(table, _joined(self._detached.pop(table, []) + self._attached.pop(table, [])))

    def _detach(self) -> None:
        """Copies what waits, since even a day's few rows of `trash` hold all its hits' text in memory."""
        for table in list(self._attached):
            self._detached[table].append(detached(_joined(self._attached.pop(table))))


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal", rechunk=True)

"""Checks and writes computed days in the background, while the next one is computed."""

from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date
from types import TracebackType

import polars as pl
from upath import UPath

from usage_platform.config import Config
from usage_platform.pipeline.audit import audit
from usage_platform.store.files import write_file
from usage_platform.tables.spec import Table

# A pandera pass has a fixed cost, so small days are checked together. All are before any is published.
_AUDIT_ROWS = 50_000
# Each of their days is read again by many later days.
_READ_OFTEN = ("user_history", "id_links", "profiles", "clients_daily")


class Stager:
    """Leaving the `with` block waits until everything is checked and written."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._pending: dict[str, Future[None]] = {}
        self._unchecked: dict[Table, dict[date, pl.DataFrame]] = defaultdict(dict)

    def __enter__(self) -> "Stager":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._thread.shutdown(cancel_futures=error is not None)
        if error is None:
            for future in self._pending.values():
                future.result()
            self._audit()

    def submit(self, table: Table, day: date, frame: pl.DataFrame, file: UPath | None) -> None:
        """Without a file, the frame is only checked. One day per table waits at most, which bounds memory."""
        self.wait(table.name)
        self._pending[table.name] = self._thread.submit(self._stage, table, day, frame, file)

    def wait(self, table: str) -> None:
        if table in self._pending:
            self._pending.pop(table).result()

    def _stage(self, table: Table, day: date, frame: pl.DataFrame, file: UPath | None) -> None:
        self._unchecked[table][day] = frame
        if sum(map(len, self._unchecked[table].values())) >= _AUDIT_ROWS:
            self._audit()
        if file is not None:
            write_file(frame, file, is_read_often=table.name in _READ_OFTEN)

    def _audit(self) -> None:
        """Every table, since even a day's few rows of `trash` keep the text of all its hits in memory."""
        for table in list(self._unchecked):
            frames = list(self._unchecked.pop(table).values())
            audit(
                table,
                frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal", rechunk=True),
                self._config,
            )

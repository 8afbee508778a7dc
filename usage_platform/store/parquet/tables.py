"""The local store's tables: `<table>/<day>/part-<samples>.parquet` under one folder."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import date
from functools import cache
from pathlib import Path

import polars as pl

from usage_platform.core.paths import AnyPath
from usage_platform.store.day_records import DayRecord
from usage_platform.store.files import ALL_SAMPLES, count_rows, samples_of
from usage_platform.store.patches import FILE, ClientRows, Patch, columns_of, read_clients
from usage_platform.store.seals import seal_of, size_of
from usage_platform.store.state import State, StateStore
from usage_platform.store.tables import TableStore, Transfer
from usage_platform.tables.catalog import Catalog
from usage_platform.tables.table import Table

_NEAR_FILES = 3
_DAY, _PART = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}"), re.compile(r"part-.*\.parquet")


class ParquetTables(TableStore):
    copies_raw_hits = False

    def __init__(self, catalog: Catalog, state: StateStore) -> None:
        self.catalog, self.config, self._state = catalog, catalog.config, state
        self._folder = Path(self.config.store.path)

    @property
    def has_longterm(self) -> bool:
        return self.config.load.table_id_longterm is not None

    def prepare(self) -> None:
        self._undo_broken_swaps()

    def files(self, table: str, days: Iterable[date] | None = None) -> dict[date, list[str]]:
        return {day: _parts(folder) for day, folder in sorted(self._day_folders(table, days).items())}

    def rejected_files(self) -> list[str]:
        return _parts(self._folder / "rejected")

    def publish(self, table: str, staged: Mapping[date, AnyPath]) -> Transfer:
        homes = self._day_folders("hits_all") if table == "hits" else {}
        aged_before = self._state.read().aged_before if table == "hits" and self.has_longterm else None
        written = 0
        for day, folder in staged.items():
            is_old = aged_before is not None and day < aged_before
            target = Path(homes.get(day, self._folder / ("hits_longterm" if is_old else table) / str(day)))
            written += sum(Path(part).stat().st_size for part in _parts(Path(str(folder))))
            self._replace(target, Path(str(folder)))
        return Transfer(bytes_written=written)

    def client_rows(self, clients: pl.Series) -> AbstractContextManager[ClientRows]:
        return nullcontext(_ClientRows(self, clients))

    def publish_patches(
        self, table: str, patches: Mapping[date, Patch], folders: Mapping[date, AnyPath]
    ) -> Transfer:
        files = (Path(part).stat() for folder in folders.values() for part in _parts(Path(str(folder))))
        # The files that stay as they are have a second name.
        written = sum(file.st_size for file in files if file.st_nlink == 1)
        self.publish(table, folders)
        return Transfer(bytes_written=written)

    def are_as_recorded(self, table: str, records: Mapping[date, DayRecord]) -> bool:
        seals = self.seals(self.stored_name(table), records)
        return all(day in seals and seals[day] == each.seals.get(table) for day, each in records.items())

    def publish_rejected(self, staged: AnyPath | None) -> None:
        if staged is None:
            self._remove(self._folder / "rejected")
        else:
            self._replace(self._folder / "rejected", Path(str(staged)))

    def drop(self, days: Sequence[date], tables: Collection[str] | None = None) -> None:
        for table in self._holding(tables):
            for day in days:
                self._remove(self._folder / table / str(day))

    def drop_table(self, table: str) -> None:
        for folder in self._day_folders(table).values():
            self._remove(Path(folder))
        # Anything else in it is not ours.
        with suppress(OSError):
            (self._folder / table).rmdir()

    def age_hits(self, before: date) -> list[date]:
        old = {day: folder for day, folder in sorted(self._day_folders("hits").items()) if day < before}
        for day, folder in old.items():
            self._replace(self._folder / "hits_longterm" / str(day), Path(folder))
        return list(old)

    def lost_days(self, state: State) -> set[date]:
        folders = {self.catalog[name].name: self._day_folders(name) for name in self.stored}
        return {
            day
            for day, record in state.days.items()
            for table, each in folders.items()
            if table in record.rows and not (day in each and _is_whole(each[day], record.seals.get(table)))
        }

    def stored_days(self) -> set[date]:
        return {day for name in self.stored for day in self._day_folders(name)}

    def count_rows(self, table: str, days: Collection[date]) -> dict[date, int | None]:
        files = self.files(table, days)
        return {day: count_rows(files[day]) if files.get(day) else None for day in days}

    def seals(self, table: str, days: Collection[date]) -> dict[date, str]:
        return {day: seal_of(map(Path, files)) for day, files in self.files(table, days).items()}

    def seal_of_rejected(self) -> str | None:
        return seal_of(map(Path, files)) if (files := self.rejected_files()) else None

    def _day_folders(self, table: str, days: Iterable[date] | None = None) -> dict[date, str]:
        names = ("hits", "hits_longterm") if table == "hits_all" else (table,)
        wanted = None if days is None else set(map(str, days))
        return {
            date.fromisoformat(day.name): day.path
            for name in names
            for day in _entries(self._folder / name, _DAY)
            if wanted is None or day.name in wanted
        }

    def _replace(self, target: Path, new: Path) -> None:
        target.parent.mkdir(exist_ok=True)
        old_parts, new_parts = _parts(target), _parts(new)
        if not target.exists():
            new.rename(target)
        elif len(old_parts) == len(new_parts) == 1:
            Path(new_parts[0]).replace(old_parts[0])
        else:
            # No portable call swaps two folders, so the old one is kept until the new one is in place.
            aside = self._folder / "replaced" / target.relative_to(self._folder).as_posix().replace("/", "@")
            aside.parent.mkdir(exist_ok=True)
            target.rename(aside)
            try:
                new.rename(target)
            finally:
                self._undo_broken_swaps()

    def _remove(self, folder: Path) -> None:
        """Takes a folder out of view in one step, and then deletes it."""
        if folder.exists():
            aside = self._folder / "staging" / "removed"
            aside.parent.mkdir(exist_ok=True)
            shutil.rmtree(aside, ignore_errors=True)
            shutil.rmtree(folder.rename(aside))

    def _undo_broken_swaps(self) -> None:
        for aside in list((self._folder / "replaced").glob("*")):
            target = self._folder / aside.name.replace("@", "/")
            if target.exists():
                self._remove(aside)
            else:
                aside.rename(target)


class _ClientRows(ClientRows):
    def __init__(self, tables: ParquetTables, clients: pl.Series) -> None:
        self._clients = clients
        # By table: which of the files of the day that was read last had some of the clients.
        self._places: dict[Table, list[int]] = {}
        self._folders = cache(lambda table: tables._day_folders(tables.stored_name(table)))

    def read(self, table: Table, days: Sequence[date]) -> pl.DataFrame:
        files = [file for day in days for file in self.files(table, day)]
        if len(days) > 1 or table.key != ("client_id",):
            return read_clients(table, files, self._clients)
        # With one row for each client, the search ends once all are found. A row that is carried from day
        # to day moves slowly backwards, so it is looked for first where it was.
        near = {file for place in self._places.get(table, ()) for file in files[place : place + _NEAR_FILES]}
        rows = read_clients(table, sorted(near), self._clients)
        if rows.height < len(self._clients):
            others = read_clients(table, [file for file in files if file not in near], self._clients)
            rows = pl.concat([rows, others], how="diagonal")
        self._places[table] = list(map(files.index, rows[FILE].unique())) if rows.height else []
        return rows

    def columns(self, table: Table, day: date) -> set[str]:
        return set(columns_of(self.files(table, day)))

    def files(self, table: Table, day: date) -> list[str]:
        folders = self._folders(table.name)
        return _parts(folders[day]) if day in folders else []


def _is_whole(day: str, seal: str | None) -> bool:
    """Whether a day's files have their sealed size, or else hold every sample and end as Parquet does."""
    files = _entries(day, _PART)
    if seal:
        return sum(file.stat().st_size for file in files) == size_of(seal)
    return sum(len(samples_of(file.name)) for file in files) >= len(ALL_SAMPLES) and all(map(_has_end, files))


def _has_end(file: os.DirEntry[str]) -> bool:
    with Path(file).open("rb", buffering=0) as stream:
        stream.seek(max(file.stat().st_size - 4, 0))
        return stream.read() == b"PAR1"


def _parts(folder: Path | str) -> list[str]:
    return sorted(file.path for file in _entries(folder, _PART))


def _entries(folder: Path | str, name: re.Pattern[str]) -> list[os.DirEntry[str]]:
    """Lists what has such a name. Several times as quick as `glob`, and every command lists every day."""
    try:
        return [entry for entry in os.scandir(folder) if name.fullmatch(entry.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []

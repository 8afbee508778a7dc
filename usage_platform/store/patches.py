"""Reads and replaces the rows of some clients in a day's Parquet files."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from usage_platform.core import rare
from usage_platform.core.hit import flatten, nest
from usage_platform.core.paths import AnyPath, is_local, locate, make_folder
from usage_platform.store.files import files_with, read_file, samples_of, scan_files, union_schema, write_file
from usage_platform.tables.client_past import samples_of_rows
from usage_platform.tables.table import Table

# Rows without a client, which only `raw_hits` and `trash` have, count as one client's.
CLIENT = pl.col("client_id").fill_null("")
# Beside rows that were read from files: the file that each lies in.
FILE = "#file"


@dataclass(frozen=True)
class Patch:
    """Flat rows that take the place of all that some clients have in a table's day."""

    clients: pl.Series
    rows: pl.DataFrame
    # The files that hold the clients' present rows, if that is known.
    holders: Collection[str] | None = None


def is_among(clients: pl.Series) -> pl.Expr:
    return CLIENT.is_in(clients.implode())


class ClientRows(ABC):
    """Reads the stored rows of some clients."""

    # How many days are worth reading along with one that is needed.
    days_ahead = 0

    @abstractmethod
    def read(self, table: Table, days: Sequence[date]) -> pl.DataFrame:
        """The clients' rows of these days, flat and in any order."""

    @abstractmethod
    def columns(self, table: Table, day: date) -> set[str]:
        """The flat columns that a reader of the day finds."""

    @abstractmethod
    def files(self, table: Table, day: date) -> list[str]:
        """The files that the day is read from, if any. A patch has to rewrite them."""


def read_clients(table: Table, files: Sequence[str], clients: pl.Series) -> pl.DataFrame:
    """The clients' rows, with `FILE`. Of a file that has none, only `client_id` is read."""
    empty = pl.DataFrame(schema=table.dtypes)
    if holders := _holders(files, clients):
        rows = scan_files(holders, None if table.is_open else nest(empty).schema, file_column=FILE)
        return flatten(rows.filter(is_among(clients)).collect())
    return empty


def columns_of(files: Sequence[str]) -> pl.Schema:
    """The flat columns that any of the files has."""
    return flatten(pl.DataFrame(schema=union_schema(files))).schema if files else pl.Schema()


def write_patched(files: Sequence[str], patch: Patch, folder: AnyPath, *, is_read_often: bool) -> list[str]:
    """Puts the patched day in a folder, and returns its files. Only those that change are written anew."""
    holders = set(_holders(files, patch.clients) if patch.holders is None else patch.holders) & set(files)
    samples = samples_of_rows(patch.rows["client_id"])
    is_wider, added = not columns_of(files).keys() >= set(patch.rows.columns), {}
    for shard in set(map(samples_of, files)):
        rows = patch.rows.filter(samples.is_between(shard[0], shard[-1]))
        own = [file for file in files if samples_of(file) == shard]
        if rows.height or is_wider:
            added[max(own, key=lambda file: (file in holders, file))] = rows
    make_folder(folder)
    targets = {file: folder / locate(file).name for file in files}
    for file, target in targets.items():
        if file in holders or file in added:
            new = [added[file]] if file in added else []
            rows = rare.concat([read_file(file).filter(~is_among(patch.clients)), *new])
            fields = {*columns_of([file]), *(name for each in new for name in each.columns)}
            write_file(rows, target, fields, is_read_often=is_read_often)
        else:
            _share(file, target)
    return list(map(str, targets.values()))


def patched_days(
    table: Table, files: Mapping[date, list[str]], patches: Mapping[date, Patch], folder: AnyPath
) -> dict[date, list[str]]:
    """The days' files as the patches leave them, for reading. Those that change lie under `folder`."""
    result = dict(files)
    for day, patch in patches.items():
        if files.get(day):
            result[day] = write_patched(files[day], patch, folder / str(day), is_read_often=True)
        else:
            write_file(patch.rows, file := folder / str(day) / f"{table.name}.parquet", is_read_often=True)
            result[day] = [str(file)]
    return result


def _holders(files: Sequence[str], clients: pl.Series) -> list[str]:
    return files_with(sorted(files), {"client_id": pl.String()}, is_among(clients))


def _share(file: str, target: AnyPath) -> None:
    """Gives a file a second name, or copies it where the file system has no such thing."""
    source = locate(file)
    if is_local(source) and is_local(target):
        try:
            os.link(file, str(target))
        except OSError:
            shutil.copyfile(file, str(target))
    else:
        target.write_bytes(source.read_bytes())

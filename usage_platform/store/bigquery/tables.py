"""The BigQuery store's tables."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path

import polars as pl
from google.cloud.bigquery import Table

from usage_platform.config import Config
from usage_platform.core.days import DAY, day_of
from usage_platform.core.errors import StoreError
from usage_platform.core.hit import flatten, is_open_field
from usage_platform.core.paths import AnyPath
from usage_platform.store.bigquery import patching, spans, writing
from usage_platform.store.bigquery.connection import explained, retrying
from usage_platform.store.bigquery.folder import Mirror, mirrored_days
from usage_platform.store.bigquery.lease import read_row
from usage_platform.store.bigquery.reading import TableReader, conform
from usage_platform.store.bigquery.schema import dtypes_of
from usage_platform.store.bigquery.state import BigQueryState
from usage_platform.store.day_records import DayRecord
from usage_platform.store.files import scan_files, scratch_folder, write_file
from usage_platform.store.patches import ClientRows, Patch, columns_of
from usage_platform.store.state import State
from usage_platform.store.tables import SHORT_TERM_DAYS, TableStore, Transfer, lost_for_good
from usage_platform.tables.views import VIEWS

_WHOLE_DAY = "part-00-99.parquet"


class BigQueryTables(TableStore):
    copies_raw_hits = True

    def __init__(self, config: Config, root: AnyPath, state: BigQueryState) -> None:
        self.config, self.dataset, self._root, self._state = config, state.dataset, root, state
        self.catalog, self._mirror = state.dataset.catalog, Mirror(root)

    @property
    def has_longterm(self) -> bool:
        return True

    def prepare(self) -> None:
        with explained("lock the store"):
            self._create_missing()

    def lost_days(self, state: State) -> set[date]:
        with explained("list the store's tables"):
            return _days_with_rows(state, self.dataset.missing()) if state.days else set()

    def stored_days(self) -> set[date]:
        return {day for name in ("hits_all", "trash", "clients_last_seen") for day in self._rows_by_day(name)}

    def count_rows(self, table: str, days: Collection[date]) -> dict[date, int | None]:
        found = self._rows_by_day(table)
        return {day: found.get(day, 0) for day in days}

    def drop_columns(self, words: Collection[str]) -> None:
        """BigQuery cannot drop a field of a record, so the tables go, and the next run rebuilds them."""
        names = ["hits_longterm", *(table.name for table in self.catalog.daily if table.is_open)]
        with explained("delete columns"):
            tables = filter(None, map(self.dataset.find, names))
            fields = [
                name.partition(".")[2]
                for table in tables
                for name in dtypes_of(table.schema)
                if is_open_field(name)
            ]
        if any(f"_{word}_" in f"_{field}_" for word in words for field in fields):
            for name in names:
                self.drop_table(name)

    def drop_copies(self) -> None:
        self._mirror.clear()

    def scan(
        self, table: str, days: Iterable[date] | None = None, columns: Sequence[str] | None = None
    ) -> pl.LazyFrame:
        rows = TableReader(self.dataset, table).scan(days)
        return rows if columns is None else rows.select(columns)

    def scan_columns(
        self, table: str, days: Iterable[date], dtypes: Mapping[str, pl.DataType]
    ) -> pl.LazyFrame:
        rows, groups = self.scan(table, days), {name.partition(".")[0] for name in dtypes}
        present = [name for name in rows.collect_schema() if name in groups]
        return flatten(conform(rows.select(present), dict(dtypes)))

    def files(self, table: str, days: Iterable[date] | None = None) -> dict[date, list[str]]:
        """A writer gets the mirror's files. Others get downloads, which last as long as this object."""
        wanted = None if days is None else set(days)
        if wanted is None or not self._state.is_locked or not mirrored_days(table, self.catalog):
            folder = Path(tempfile.mkdtemp(dir=self._downloads.name))
            return TableReader(self.dataset, table).download(wanted, folder)
        held = self._mirror.files(table)
        if absent := wanted - held.keys():
            self._refill(table, absent)
            held = self._mirror.files(table)
        return {day: held[day] for day in sorted(wanted & held.keys())}

    def rejected_files(self) -> list[str]:
        file = Path(tempfile.mkdtemp(dir=self._downloads.name)) / "rejected.parquet"
        self.scan("rejected").sink_parquet(file)
        return [str(file)]

    def publish(self, table: str, staged: Mapping[date, AnyPath]) -> Transfer:
        parts = {day: [folder / name for name in _part_names(folder)] for day, folder in staged.items()}
        files = {day: [str(part) for part in each] for day, each in parts.items()}
        sizes = {day: sum(part.stat().st_size for part in each) for day, each in parts.items()}
        transfers = []
        with explained(f"publish {table}"), scratch_folder(self._root) as scratch:
            self._state.confirm_lock()
            if table in self.catalog.user_tables and self._needs_remaking(table):
                self.drop_table(table)
                self.dataset.create(table)
            main = self.dataset.widen(table, columns_of([f for each in files.values() for f in each]))
            writing.check_days(main, files)
            self._mirror.remove(table, staged)
            for home, twin, days in self._homes(table, main, list(staged)):
                for span in spans.spans(days, sizes):
                    chosen = [file for day in span.days for file in files[day]]
                    transfers.append(
                        writing.replace(
                            self.dataset, self._state.lease, home, chosen, span.parameters, scratch, twin
                        )
                    )
        self._keep_in_mirror(table, parts)
        return self._total(transfers, main)

    @contextmanager
    def client_rows(self, clients: pl.Series) -> Iterator[ClientRows]:
        with scratch_folder(self._root) as scratch, ExitStack() as cleanup:
            yield patching.BigQueryClientRows(self.dataset, clients, self._mirror.files, scratch, cleanup)

    def publish_patches(
        self, table: str, patches: Mapping[date, Patch], folders: Mapping[date, AnyPath]
    ) -> Transfer:
        columns = {name: dtype for patch in patches.values() for name, dtype in patch.rows.schema.items()}
        transfers = []
        with explained(f"publish {table}"), scratch_folder(self._root) as scratch:
            self._state.confirm_lock()
            main = self.dataset.widen(table, columns)
            self._mirror.remove(table, patches)
            for home, days in self._present_homes(table, main, sorted(patches)):
                for span in spans.covering(days):
                    within = {day: patches[day] for day in days if span.first <= day <= span.last}
                    transfers.append(patching.merge(self.dataset, self._state.lease, home, within, scratch))
        mirrored = (day for day, folder in folders.items() if folder.exists())
        self._keep_in_mirror(table, {day: sorted(folders[day].glob("part-*.parquet")) for day in mirrored})
        return self._total(transfers, main)

    def are_as_recorded(self, table: str, records: Mapping[date, DayRecord]) -> bool:
        found = self.count_rows(self.stored_name(table), records)
        return all(found[day] == record.rows[table] for day, record in records.items())

    def publish_rejected(self, staged: AnyPath | None) -> None:
        files = sorted(map(str, staged.glob("part-*.parquet"))) if staged else []
        with explained("publish rejected"), scratch_folder(self._root) as scratch:
            table = self.dataset.widen("rejected", columns_of(files))
            writing.replace(self.dataset, self._state.lease, table, files, {}, scratch)

    def drop(self, days: Sequence[date], tables: Collection[str] | None = None) -> None:
        self._state.confirm_lock()
        names = self._holding(tables)
        for name in names:
            self._mirror.remove(name, days)
        with explained("delete days"):
            deletes = [spans.delete(self.dataset.get(name)) for name in names]
            for span in spans.spans(days):
                retrying(self._state.lease.write)(spans.atomically(deletes), span.parameters)

    def drop_table(self, table: str) -> None:
        self._state.confirm_lock()
        self._mirror.prune(table, 0)
        with explained(f"delete {table}"):
            self.dataset.delete(table)

    def age_hits(self, before: date) -> list[date]:
        with explained("move hits to hits_longterm"):
            # A killed run may have added columns to only one of the two.
            hits = self.dataset.widen("hits", {})
            listing = (
                f"SELECT DISTINCT submission_date FROM {spans.quoted(hits)} "
                "WHERE submission_date <= @last AND tstamp < @until ORDER BY submission_date"
            )
            bounds = spans.Span(before - DAY, before - DAY).parameters
            days = [row[0] for row in self.dataset.connection.rows(listing, bounds)]
            move = spans.atomically([spans.copy(hits, self.dataset.get("hits_longterm")), spans.delete(hits)])
            for span in spans.spans(days):
                retrying(self._state.lease.write)(move, span.parameters)
        return days

    @cached_property
    def _downloads(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="usage-platform-")

    def _rows_by_day(self, table: str) -> dict[date, int]:
        found: Counter[date] = Counter()
        with explained(f"count the rows of {table}"):
            for each in filter(
                None, map(self.dataset.find, ["hits", "hits_longterm"] if table == "hits_all" else [table])
            ):
                sql = f"SELECT {spans.day_column(each)}, COUNT(*) FROM {spans.quoted(each)} GROUP BY 1"
                found.update({row[0]: row[1] for row in self.dataset.connection.rows(sql, {})})
        return found

    def _create_missing(self) -> None:
        row = read_row(self.dataset)
        self._mirror.hand_over(row["previous_holder"], self._state.lease.holder)
        missing = self.dataset.missing(tidy=True)
        if not missing and row["state"]:
            return
        self.dataset.require_lasting_tables()
        state = self._state.snapshots.state_of(row)
        # Once a deleted table has been made anew, only the state can tell that its days are gone.
        state.mark_stale(min(_days_with_rows(state, missing), default=date.max))
        if "rejected" in missing and state.rejections.fingerprint:
            state.rejections.fingerprint = "lost"
        self._state.write(state)
        for name in missing:
            (self.dataset.define_view if name in VIEWS else self.dataset.create)(name)

    def _needs_remaking(self, table: str) -> bool:
        """Whether a user's table has other columns than it is declared with, and no day that still counts."""
        if self.dataset.fits(table):
            return False
        days = self._state.read().days.values()
        return not any(table in record.rows and not record.is_stale for record in days)

    def _homes(
        self, name: str, table: Table, days: list[date]
    ) -> list[tuple[Table, Table | None, list[date]]]:
        """Each table to write, the other one that its days must leave, and those days."""
        if name != "hits":
            return [(table, None, days)]
        today, longterm = day_of(datetime.now(UTC), self.config.timezone), self.dataset.get("hits_longterm")
        cutoff = max(today - DAY * SHORT_TERM_DAYS, self._state.read().aged_before or date.min)
        return [
            (longterm, table, [day for day in days if day < cutoff]),
            (table, longterm, [day for day in days if day >= cutoff]),
        ]

    def _present_homes(self, name: str, table: Table, days: list[date]) -> list[tuple[Table, list[date]]]:
        """Each table that holds some of the days now, and those days."""
        if name != "hits":
            return [(table, days)]
        longterm, aged_before = self.dataset.get("hits_longterm"), self._state.read().aged_before or date.min
        listing = (
            f"SELECT DISTINCT submission_date FROM {spans.quoted(longterm)} WHERE {spans.within(longterm)}"
        )
        moved = {
            row[0] for row in self.dataset.connection.rows(listing, spans.Span(days[0], days[-1]).parameters)
        }
        old = [day for day in days if day in moved or day < aged_before]
        return [(longterm, old), (table, [day for day in days if day not in old])]

    def _total(self, transfers: Sequence[Transfer], table: Table) -> Transfer:
        downloaded = self.dataset.connection.bytes_read.pop(table.table_id, 0)
        return Transfer(
            sum(each.bytes_written for each in transfers),
            sum(each.bytes_read for each in transfers) + downloaded,
        )

    def _keep_in_mirror(self, table: str, parts: Mapping[date, Sequence[AnyPath]]) -> None:
        if keep := mirrored_days(table, self.catalog):
            self._state.confirm_lock()
            for day in sorted(parts)[-keep:]:
                self._mirror.add(table, day, parts[day])
            self._mirror.prune(table, keep)

    def _refill(self, table: str, days: set[date]) -> None:
        state, reader = self._state.read(), TableReader(self.dataset, table)
        records = state.days
        self._mirror.remove(table, days)
        with scratch_folder(self._root) as scratch:
            found = reader.download(days, scratch)
            self._state.confirm_lock()
            for day in sorted(found.keys() | (days & records.keys())):
                rows = scan_files(found[day]).collect() if day in found else reader.schema.to_frame()
                record = records.get(day)
                if record and not record.is_stale and record.rows.get(table, rows.height) != rows.height:
                    if day < state.expiry.before:
                        raise lost_for_good([day])
                    raise StoreError(
                        f"{self.dataset.path(table)} has {rows.height} rows on {day}, but "
                        f"{record.rows[table]} were published. Run `usage-platform redo {day}` to rebuild it."
                    )
                write_file(flatten(rows), self._mirror.folder(table, day) / _WHOLE_DAY)
                self._mirror.add(table, day, [])


def _days_with_rows(state: State, tables: Iterable[str]) -> set[date]:
    names = {"hits" if name == "hits_longterm" else name for name in tables}
    return {day for day, record in state.days.items() if any(record.rows.get(name) for name in names)}


def _part_names(folder: AnyPath) -> list[str]:
    return sorted(file.name for file in folder.glob("part-*.parquet"))

"""A project's store: its tables, its state and lock, and its archive. Loads neither Dagster nor pandera."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from usage_platform.config import Config
from usage_platform.core import buckets
from usage_platform.core.errors import DamagedStoreError, StoreError
from usage_platform.core.paths import AnyPath, is_local, locate
from usage_platform.store.archive import Archive, Inventory
from usage_platform.store.files import remove_folder
from usage_platform.store.state import State, StateStore
from usage_platform.store.tables import TableStore
from usage_platform.tables.catalog import Catalog


@dataclass(frozen=True)
class Store:
    """Joins the three parts of a store. Every write to one of them needs `lock`."""

    config: Config
    # The folder of the archive and the staging area, local or on `gs://`.
    root: AnyPath
    tables: TableStore
    state: StateStore
    archive: Archive

    @property
    def catalog(self) -> Catalog:
        return self.tables.catalog

    @property
    def report_file(self) -> AnyPath:
        """Where the report's asset writes. `forget` deletes its folder."""
        return self.root / "report" / "report.html"

    @contextmanager
    def lock(self, notify: Callable[[str], None]) -> Iterator[None]:
        """Waits for the one writer's lock, and tells `notify` if it has to.

        Refuses a store whose archive holds more than its state knows.
        """
        with self.state.lock(notify):
            state = self.state.read()
            is_described = self.archive.is_described(state)
            self.require_known(state, self.archive.take_inventory(state))
            self.tables.prepare()
            if not is_described:
                self.commit(self.state.read())
            yield

    def commit(self, state: State) -> None:
        """Records a change to the archive in the state and the manifest, and deletes what it superseded."""
        state.revision += 1
        self.state.write(state)
        self.archive.write_manifest(state)
        self.archive.sweep(state)

    def check(self, state: State, *, needs_whole_archive: bool = False) -> None:
        """Raises if a listing of the archive does not fit the state. Needs no lock."""
        try:
            with buckets.explained(self.root, "store.path"):
                self.archive.is_described(state)
            inventory = self.archive.take_inventory(state)
            self.require_known(state, inventory)
            if needs_whole_archive or not self.may_lack_archive:
                self.require_whole(state, inventory.lost)
        except DamagedStoreError:
            # A writer may have committed in between.
            if (latest := self.state.read()).revision == state.revision:
                raise
            self.check(latest, needs_whole_archive=needs_whole_archive)

    def require_known(self, state: State, inventory: Inventory) -> None:
        if state.is_copying:
            raise StoreError(f"`migrate` has not finished filling {self.root}. Run it again.")
        if files := inventory.unknown:
            raise DamagedStoreError(f"The store's state does not list {self._name(files)}.")

    def require_whole(self, state: State, lost: Mapping[str, Sequence[str]]) -> None:
        """Raises if there are `lost` parts, which are listed by delivery."""
        files = [
            f"{state.deliveries[key].parts[part].folder}/{part}.parquet" for key in lost for part in lost[key]
        ]
        if files:
            name = state.deliveries[next(iter(lost))].name
            raise DamagedStoreError(f"The archive has lost rows of {name}, in {self._name(files)}.")

    @property
    def may_lack_archive(self) -> bool:
        """Whether other machines may hold parts of the archive: a dataset takes days from any folder."""
        return self.config.store.type == "bigquery" and is_local(self.root)

    def _name(self, files: Sequence[str]) -> str:
        more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        return f"{self.archive.folder / files[0]}{more}"

    def clear_staging(self) -> None:
        """Deletes the files that runs have staged and not published."""
        self.state.confirm_lock()
        remove_folder(self.root / "staging")


def open_store(config: Config) -> Store:
    """The store that the settings name. Opening it creates nothing."""
    root, catalog = locate(config.store.path), Catalog(config)
    if config.store.type == "bigquery":
        from usage_platform.store.bigquery.dataset import Dataset
        from usage_platform.store.bigquery.state import BigQueryState
        from usage_platform.store.bigquery.tables import BigQueryTables

        row = BigQueryState(config, root, Dataset(catalog))
        return Store(config, root, BigQueryTables(config, root, row), row, Archive(root))
    from usage_platform.store.parquet.state import StateFile
    from usage_platform.store.parquet.tables import ParquetTables

    file = StateFile(catalog)
    return Store(config, root, ParquetTables(catalog, file), file, Archive(root))

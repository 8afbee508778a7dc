"""A project's store: its tables, its state and lock, and its archive. Loads neither Dagster nor pandera."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from upath import UPath

from usage_platform.config import Config
from usage_platform.core.paths import locate
from usage_platform.store.archive import Archive
from usage_platform.store.files import remove_folder
from usage_platform.store.state import StateStore
from usage_platform.store.tables import TableStore
from usage_platform.tables.catalog import Catalog


@dataclass(frozen=True)
class Store:
    """Joins the three parts of a store. Every write to one of them needs `lock`."""

    config: Config
    # The folder of the archive and the staging area, local or on `gs://`.
    root: UPath
    tables: TableStore
    state: StateStore
    archive: Archive

    @property
    def catalog(self) -> Catalog:
        return self.tables.catalog

    @contextmanager
    def lock(self, notify: Callable[[str], None]) -> Iterator[None]:
        """Waits for the one writer's lock, and tells `notify` if it has to."""
        with self.state.lock(notify):
            self.tables.prepare()
            yield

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

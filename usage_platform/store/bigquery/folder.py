"""The store's folder: the mark that ties its archive to one dataset, and the mirror.

The mirror holds the Parquet files of the days that builds read back, so that a daily run scans nothing in
BigQuery. A day leaves it before BigQuery changes, and enters it afterwards: it is right or it is absent.
"""

from collections.abc import Iterable
from datetime import date

from usage_platform.core.paths import AnyPath, list_files, make_folder, move_file
from usage_platform.store.files import remove_folder
from usage_platform.tables.catalog import Catalog

# So that late hits of the last week need no download either.
_SPARE_DAYS = 7
# Buckets cannot rename a folder in one step, so this file is written last and deleted first.
_COMPLETE = "complete"


def mirrored_days(table: str, catalog: Catalog) -> int:
    """How many of a table's latest days the mirror keeps. It keeps no hits, which the archive holds."""
    look_back = 0 if catalog[table].is_large else catalog.look_back(table)
    return look_back and look_back + _SPARE_DAYS


class Mirror:
    """Keeps days as `mirror/<table>/<day>/`. Only for the holder of the lock."""

    def __init__(self, root: AnyPath) -> None:
        self._folder = root / "mirror"

    def hand_over(self, previous_holder: str, holder: str) -> None:
        """Empties the mirror unless the last writer kept it: any other may have changed the tables."""
        keeper = self._folder / "keeper"
        if not (keeper.exists() and keeper.read_text() == previous_holder):
            remove_folder(self._folder)
        make_folder(self._folder)
        keeper.write_text(holder)

    def clear(self) -> None:
        remove_folder(self._folder)

    def files(self, table: str) -> dict[date, list[str]]:
        return {
            day: [str(self.folder(table, day) / name) for name in sorted(names - {_COMPLETE})]
            for day, names in self._listing(table).items()
            if _COMPLETE in names
        }

    def folder(self, table: str, day: date) -> AnyPath:
        return self._folder / table / str(day)

    def add(self, table: str, day: date, files: Iterable[AnyPath]) -> None:
        """Moves in files that lie under the same root."""
        folder = self.folder(table, day)
        make_folder(folder)
        for file in files:
            move_file(file, folder / file.name)
        (folder / _COMPLETE).touch()

    def remove(self, table: str, days: Iterable[date]) -> None:
        for day in self._listing(table).keys() & set(days):
            (self.folder(table, day) / _COMPLETE).unlink(missing_ok=True)
            remove_folder(self.folder(table, day))

    def prune(self, table: str, keep: int) -> None:
        days = self._listing(table)
        latest = max(days, default=date.min)
        self.remove(table, [day for day in days if (latest - day).days >= keep])

    def _listing(self, table: str) -> dict[date, set[str]]:
        names: dict[date, set[str]] = {}
        for file in list_files(self._folder / table):
            day, _, name = file.rpartition("/")
            if name == _COMPLETE or name.endswith(".parquet"):
                names.setdefault(date.fromisoformat(day), set()).add(name)
        return names

"""The BigQuery store's state and lock, which lie in the dataset."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from usage_platform.config import Config
from usage_platform.core import buckets
from usage_platform.core.errors import DamagedStoreError, StoreError
from usage_platform.core.paths import AnyPath, list_files, make_folder
from usage_platform.store.bigquery.connection import explained, retrying
from usage_platform.store.bigquery.dataset import STATE, Dataset
from usage_platform.store.bigquery.lease import Lease, read_row
from usage_platform.store.bigquery.snapshots import Snapshots
from usage_platform.store.state import BIGQUERY_MARK, HOW_TO_MOVE, State, StateStore


class BigQueryState(StateStore):
    def __init__(self, config: Config, root: AnyPath, dataset: Dataset) -> None:
        self._config, self._root, self.dataset = config, root, dataset
        self.snapshots = Snapshots(dataset)
        self._held: Lease | None = None

    @contextmanager
    def lock(self, notify: Callable[[str], None], *, reclaim: bool = False) -> Iterator[None]:
        with buckets.explained(self._root, "store.path"), ExitStack() as stack:
            with explained("lock the store"):
                lease = Lease(self.dataset, self._config.store.lease_seconds)
                if STATE in (missing := self.dataset.missing()):
                    if not reclaim:
                        self._require_unused(missing)
                    self._require_folder(reclaim and self._holds_tables(missing))
                    self.dataset.require_lasting_tables()
                    lease.create_row()
                with self.snapshots.sweeping():
                    stack.enter_context(lease.held(notify))
                self._held = lease
                stack.callback(setattr, self, "_held", None)
                self._claim_folder(reclaim and self._holds_tables(missing))
            yield

    def confirm_lock(self) -> None:
        with explained("renew the lock"):
            self.lease.confirm()

    def read(self) -> State:
        with explained("read the store's state"):
            if not (row := read_row(self.dataset)).get("state"):
                missing = self.dataset.missing()
                # A first run writes the state before it makes the tables.
                if not (row := read_row(self.dataset)).get("state"):
                    self._require_unused(missing)
            return self.snapshots.state_of(row)

    def write(self, state: State) -> None:
        with explained("write the store's state"):
            lease = self.lease
            pointer = retrying(self.snapshots.add)(state)
            with self.snapshots.sweeping():
                lease.point_to(pointer)

    @property
    def is_locked(self) -> bool:
        return self._held is not None

    @property
    def lease(self) -> Lease:
        if self._held is None:
            raise RuntimeError("Writing to the store needs its lock.")
        return self._held

    def _holds_tables(self, missing: Sequence[str]) -> bool:
        return "hits" not in missing or "sessions" not in missing

    def _require_unused(self, missing: Sequence[str]) -> None:
        if self._holds_tables(missing):
            raise DamagedStoreError(
                f"{self.dataset.id} holds tables but no {STATE}, which says what they were built from."
            )

    def _claim_folder(self, is_reclaimed: bool) -> None:
        store_id = read_row(self.dataset)["store_id"]
        if self._mark() != store_id:
            self._require_folder(is_reclaimed)
            make_folder(self._root)
            (self._root / BIGQUERY_MARK).write_text(store_id)

    def _require_folder(self, is_reclaimed: bool) -> None:
        """Refuses the folder of another store. A dataset that lost its state has lost its id too."""
        # The listing comes first, since only it tells a missing bucket from an empty one.
        is_taken = list_files(self._root / "archive") and self._mark() and not is_reclaimed
        if is_taken or (self._root / "state.json").exists():
            raise StoreError(
                f"{self._root} belongs to another store than the one in {self.dataset.id}. Change store.type "
                f"and load.dataset_id back. {HOW_TO_MOVE} If its dataset is gone, delete {BIGQUERY_MARK} "
                "there and run `usage-platform verify --repair`."
            )

    def _mark(self) -> str | None:
        try:
            return (self._root / BIGQUERY_MARK).read_text()
        except FileNotFoundError:
            return None

"""The store's tables and views in BigQuery: their names, whose they are, and their columns."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from google.api_core.exceptions import GoogleAPICallError, NotFound
from google.cloud import bigquery
from google.cloud.bigquery.format_options import ParquetOptions

from usage_platform.config.models import TABLE_ID_KEYS
from usage_platform.core.days import DAY
from usage_platform.core.errors import StoreError
from usage_platform.core.fingerprints import fingerprint
from usage_platform.store.bigquery.connection import Connection, retrying
from usage_platform.store.bigquery.schema import Dtypes, dtypes_of, fields_of, widened
from usage_platform.tables.catalog import ALIASES, Catalog
from usage_platform.tables.views import VIEWS

# Marks a table as ours. Its value is the table's default name.
LABEL = "usage_platform_table"
STATE = "usage_platform_state"
_STAGING = "usage_platform_staging"
_VIEW_LABEL = "usage_platform_view"


class Dataset:
    """Tables go by their default names here, whatever the `table_id*` keys call them."""

    def __init__(self, catalog: Catalog) -> None:
        config = catalog.config
        self.catalog, self._config, self.name = catalog, config, str(config.load.dataset_id)
        self.data_tables = (*(table.name for table in catalog.daily), "hits_longterm", "rejected")
        self.connection = Connection(config.load.project_id, self.name)
        renamed = {name: getattr(config.load, key) for key, name in TABLE_ID_KEYS.items()}
        self.ids = {name: renamed.get(name) or name for name in (STATE, *self.data_tables, *VIEWS)}
        # Checked since a table last gained a column. A check costs a request for each table that it reads.
        self._current_views: set[str] = set()

    @property
    def client(self) -> bigquery.Client:
        return self.connection.client

    @property
    def id(self) -> str:
        return f"{self.client.project}.{self.name}"

    def path(self, name: str) -> str:
        return f"{self.id}.{self.ids[name]}"

    def find(self, name: str) -> bigquery.Table | None:
        try:
            table = self.client.get_table(self.path(name))
        except NotFound:
            return None
        self._require_own(name, table.labels)
        return table

    def get(self, name: str) -> bigquery.Table:
        if (table := self.find(name)) is None:
            raise StoreError(f"{self.path(name)} was deleted during the run. Run again to rebuild it.")
        return table

    def missing(self, *, tidy: bool = False) -> list[str]:
        """The tables and views yet to be made. Refuses if a table's name is taken by one of others.

        `tidy` deletes the staging tables that killed runs have left, and needs the lock.
        """
        try:
            labels = {table.table_id: table.labels for table in self.client.list_tables(self.id)}
        except NotFound:
            raise StoreError(
                f"The dataset {self.id} does not exist. Create it with `bq mk --dataset --location=EU "
                f"{self.client.project}:{self.name}` (or another location), or correct load.dataset_id."
            ) from None
        ours = {table_id: marks[LABEL] for table_id, marks in labels.items() if LABEL in marks}
        self._make_way(labels.keys(), ours)
        for name, table_id in self.ids.items():
            if table_id in labels:
                self._require_own(name, labels[table_id])
            elif former := [other for other, role in ours.items() if role == name]:
                raise StoreError(
                    f"The store keeps {name} in {self.id}.{former[0]}, but the settings call it {table_id}. "
                    "Change them back, rename the table, or delete it to have it rebuilt."
                )
        for table_id, role in ours.items():
            if tidy and role == _STAGING:
                self.client.delete_table(f"{self.id}.{table_id}", not_found_ok=True)
        return [name for name, table_id in self.ids.items() if table_id not in labels]

    def _make_way(self, present: Collection[str], ours: Mapping[str, str]) -> None:
        """Gives a view a longer name where a table has its own. It keeps that name from then on."""
        renamed = {self.ids[name] for name in self.data_tables}
        for name in VIEWS:
            longer = f"usage_platform_{name}"
            if longer in ours or name in renamed or (name in present and ours.get(name) != name):
                self.ids[name] = longer

    def require_lasting_tables(self) -> None:
        dataset = self.client.get_dataset(self.id)
        if dataset.default_table_expiration_ms or dataset.default_partition_expiration_ms:
            raise StoreError(
                f"New tables or partitions in {self.id} expire, so the store would lose days unnoticed. "
                "Remove the dataset's default expiration, or set load.dataset_id to another dataset."
            )

    def create(self, name: str) -> None:
        spec, table = self.catalog[name], bigquery.Table(self.path(name))
        # `hits_all` joins the two tables by position, so a new one takes the other's order of columns.
        twin = {"hits": "hits_longterm", "hits_longterm": "hits"}.get(name)
        model = self.find(twin) if twin else None
        table.schema = model.schema if model else self._fields(name, spec.dtypes)
        table.description, table.labels = spec.description, {LABEL: name}
        if name == "hits":
            table.time_partitioning = bigquery.TimePartitioning("HOUR", "tstamp")
            table.clustering_fields = ["submission_date", "client_id"]
        elif spec.day_column:
            table.time_partitioning = bigquery.TimePartitioning("DAY", spec.day_column)
            present = {
                field.name
                for field in table.schema
                if field.field_type != "FLOAT" and field.mode != "REPEATED"
            }
            keys = ("sample_id", "client_id", "kind", "dimension")
            table.clustering_fields = [key for key in keys if key in present] or None
        self.client.create_table(table, exists_ok=True)

    def delete(self, name: str) -> None:
        """Deletes a user's table, which may be one that the settings no longer declare, if it is ours."""
        with suppress(NotFound):
            table = self.client.get_table(f"{self.id}.{name}")
            if table.labels.get(LABEL) == name:
                self.client.delete_table(table)

    def fits(self, name: str) -> bool:
        """Whether a table has just the columns that it is declared with."""
        spec, table = self.catalog[name], self.get(name)
        has_its_days = (
            table.time_partitioning is not None and table.time_partitioning.field == spec.day_column
        )
        return has_its_days and dtypes_of(table.schema) == dtypes_of(fields_of(spec.dtypes, {}))

    def widen(self, name: str, columns: Dtypes) -> bigquery.Table:
        """Adds the columns that the table lacks, to `hits_longterm` along with `hits`, and to its views."""
        table = self._add_fields(name, self._fields(name, columns))
        if name == "hits":
            self._add_fields("hits_longterm", table.schema)
        for view in VIEWS.values():
            is_reader = name in (ALIASES.get(source, source) for source in view.reads)
            if is_reader and view.name not in self._current_views:
                self.define_view(view.name)
        return table

    def define_view(self, name: str) -> None:
        """Makes the view, or replaces it if its query or the columns that it reads have changed."""
        sources = {source: ALIASES.get(source, source) for source in VIEWS[name].reads}
        schemas = {table: self.get(table).schema for table in set(sources.values())}
        columns = {source: list(dtypes_of(schemas[table])) for source, table in sources.items()}
        sql = VIEWS[name].render(self._config, columns, lambda source: f"`{self.path(source)}`")
        # BigQuery fixes the columns that a view shows when it is made.
        version = fingerprint(sql, columns)
        view = self.find(name)
        if view is None or view.labels.get(_VIEW_LABEL) != version:
            labels = f"[('{LABEL}', '{name}'), ('{_VIEW_LABEL}', '{version}')]"
            statement = f"CREATE OR REPLACE VIEW `{self.path(name)}` OPTIONS (labels = {labels}) AS\n{sql}"
            retrying(self.connection.run)(statement)
        self._current_views.add(name)

    @contextmanager
    def temporary(self, columns: Dtypes) -> Iterator[bigquery.Table]:
        """An empty table that is deleted after use. It expires, should this process be killed."""
        table = bigquery.Table(f"{self.id}.{_STAGING}_{secrets.token_hex(8)}", fields_of(columns, {}))
        table.expires, table.labels = datetime.now(UTC) + DAY, {LABEL: _STAGING}
        self.client.create_table(table, exists_ok=True)
        try:
            yield table
        finally:
            with suppress(GoogleAPICallError):
                self.client.delete_table(table, not_found_ok=True)

    @contextmanager
    def staged(self, file: Path, columns: Dtypes, rows: int) -> Iterator[bigquery.Table]:
        """A temporary table that holds a Parquet file's rows."""
        with self.temporary(columns) as table:
            self.load(file, table, rows)
            yield table

    def load(self, file: Path, table: bigquery.Table, rows: int) -> None:
        """Fills an empty table from a Parquet file."""
        parquet = ParquetOptions()  # type: ignore[no-untyped-call]
        # Without it, BigQuery stores every list as an empty one.
        parquet.enable_list_inference = True
        settings = bigquery.LoadJobConfig(
            schema=table.schema,
            source_format="PARQUET",
            parquet_options=parquet,
            create_disposition="CREATE_NEVER",
            write_disposition="WRITE_EMPTY",
        )
        with file.open("rb") as stream:
            job = self.client.load_table_from_file(
                stream, table, size=file.stat().st_size, job_config=settings
            )
        job.result()
        if job.output_rows != rows:
            raise StoreError(f"BigQuery loaded {job.output_rows} of {rows} rows. Nothing was replaced.")

    def _fields(self, name: str, columns: Dtypes) -> list[bigquery.SchemaField]:
        declared = self.catalog[name].columns
        return fields_of(columns, {key: column.description for key, column in declared.items()})

    def _add_fields(self, name: str, fields: Sequence[bigquery.SchemaField]) -> bigquery.Table:
        table = self.get(name)
        wanted = widened(table.schema, fields)
        if dtypes_of(wanted).keys() == dtypes_of(table.schema).keys():
            return table
        table.schema = wanted
        self._current_views.clear()
        return self.client.update_table(table, ["schema"])

    def _require_own(self, name: str, labels: dict[str, str]) -> None:
        if labels.get(LABEL) == name:
            return
        keys = [f"load.{key}" for key, table in TABLE_ID_KEYS.items() if table == name]
        whose = f"holds this store's {labels[LABEL]}" if LABEL in labels else "was not made by usage-platform"
        raise StoreError(
            f"{self.path(name)} exists and {whose}, so it is left as it is. To read hits from it, name it as "
            f"source.table. To write {name} elsewhere, change {' or '.join([*keys, 'load.dataset_id'])}."
        )

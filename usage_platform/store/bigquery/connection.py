"""Google's clients, what to retry, and what to tell the user when a call fails."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from datetime import date, datetime
from functools import cached_property, partial
from typing import Any, cast

import pyarrow as pa
import requests
from google.api_core import exceptions
from google.api_core.retry import Retry
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery, bigquery_storage_v1
from google.cloud.bigquery.table import RowIterator

from usage_platform.core.errors import StoreError, UsagePlatformError

Parameters = Mapping[str, str | int | date]
# Gives a client, and keeps its credentials in force as Google's default ones meanwhile.
ClientSource = Callable[[], AbstractContextManager[bigquery.Client]]

# Google's client has no time-out of its own, so a dropped connection would hang a run for ever.
REQUEST_SECONDS = 120
# For all the rows of one read.
_READ_SECONDS = 6 * 3600
_JOB_REQUESTS = {"query", "load_table_from_file"}
_OTHER_REQUESTS = {
    *("get_dataset", "list_tables", "list_rows"),
    *("get_table", "create_table", "update_table", "delete_table"),
}
_client_source: ContextVar[ClientSource | None] = ContextVar("client_source", default=None)

REST_EMULATOR, GRPC_EMULATOR = "BIGQUERY_EMULATOR_HOST", "BIGQUERY_STORAGE_EMULATOR_HOST"
_PARAMETER_TYPES = {str: "STRING", int: "INT64", date: "DATE", datetime: "TIMESTAMP"}
_PASSING_REASONS = {
    *("backendError", "internalError", "rateLimitExceeded"),
    *("jobBackendError", "jobInternalError", "jobRateLimitExceeded"),
}
# BigQuery reports a clash of two statements as an invalid query.
_CLASHES = ("could not serialize access", "due to concurrent update")
_NETWORK_ERRORS = (ConnectionError, requests.ConnectionError, requests.Timeout, TransportError)
_ROLES = (
    "Grant roles/bigquery.jobUser and roles/bigquery.readSessionUser on the project, "
    "roles/bigquery.dataEditor on the store's dataset, and roles/bigquery.dataViewer on a source's."
)


def _is_passing(error: Exception) -> bool:
    if isinstance(error, exceptions.GoogleAPICallError):
        return (
            isinstance(error, exceptions.ServerError | exceptions.TooManyRequests)
            or bool(_reasons(error) & _PASSING_REASONS)
            or any(clash in str(error).lower() for clash in _CLASHES)
        )
    return isinstance(error, _NETWORK_ERRORS)


# The client repeats single requests. This repeats a whole job, so it is only for work that can run twice.
retrying = Retry(_is_passing, initial=0.5, maximum=30, timeout=600)


@contextmanager
def explained(action: str, kind: type[UsagePlatformError] = StoreError) -> Iterator[None]:
    """Turns Google's errors into one that names the mend. `action` follows "Cannot"."""
    try:
        yield
    except (exceptions.RetryError, *_NETWORK_ERRORS) as error:
        cause = first_line(getattr(error, "cause", error))
        raise kind(f"Cannot {action}: BigQuery keeps failing ({cause}). Try again later.") from None
    except (GoogleAuthError, exceptions.Unauthorized):
        # Their own text can quote a key file or a token endpoint's answer.
        raise kind(
            f"Cannot {action}: there are no valid Google credentials. Run `gcloud auth application-default "
            "login`, attach a service account, or set GOOGLE_APPLICATION_CREDENTIALS to a key file."
        ) from None
    except exceptions.GoogleAPICallError as error:
        raise kind(f"Cannot {action}: {first_line(error)}. {_mend(error)}".strip()) from None


def _mend(error: exceptions.GoogleAPICallError) -> str:
    reasons = _reasons(error)
    if "quotaExceeded" in reasons:
        return "Wait for the quota to refill, or have it raised."
    if "timed out" in str(error):
        return "A write may last as long as the lock's lease. Raise store.lease_seconds."
    if isinstance(error, exceptions.Forbidden) and reasons <= {"accessDenied"}:
        return _ROLES
    if isinstance(error, exceptions.NotFound):
        return "Check load.project_id, load.dataset_id and source.table."
    return ""


def _reasons(error: exceptions.GoogleAPICallError) -> set[str]:
    return {each["reason"] for each in error.errors if isinstance(each, dict) and "reason" in each}


def first_line(error: Exception) -> str:
    details = [each for each in getattr(error, "errors", ()) if isinstance(each, dict)]
    text = (details and details[0].get("message")) or getattr(error, "message", None) or repr(error)
    return str(text).splitlines()[0].rstrip(".")


def default_client(project: str | None, location: str | None = None) -> bigquery.Client:
    """A client with Google's default credentials, or with none for an emulator."""
    if os.environ.get(REST_EMULATOR):
        return bigquery.Client(project or "local", AnonymousCredentials(), location=location)  # type: ignore[no-untyped-call]
    return bigquery.Client(project, location=location)


@contextmanager
def clients_from(source: ClientSource) -> Iterator[None]:
    """Makes every `Connection` that is created meanwhile take its client and credentials from `source`."""
    token = _client_source.set(source)
    try:
        yield
    finally:
        _client_source.reset(token)


class _BoundedClient:
    """Stands for a client, and adds a time-out to each request and the dataset's location to each job."""

    def __init__(self, client: bigquery.Client, project: str | None, dataset: str | None) -> None:
        self._client, self._dataset = client, dataset
        # Where the tables are. A deployment's client may bill its jobs to another project.
        self.project = project or client.project

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._client, name)
        if name in _JOB_REQUESTS:
            return partial(member, timeout=REQUEST_SECONDS, location=self.location)
        return partial(member, timeout=REQUEST_SECONDS) if name in _OTHER_REQUESTS else member

    @cached_property
    def location(self) -> str | None:
        """Outside the US and EU, a job whose first answer is lost cannot be found again without it."""
        location: str | None = self._client.location
        if not location and self._dataset:
            dataset = bigquery.DatasetReference.from_string(self._dataset, self.project)
            location = self._client.get_dataset(dataset, timeout=REQUEST_SECONDS).location
        return location


class Connection:
    """Google's clients for one dataset, made at first use."""

    def __init__(self, project: str | None, dataset: str | None = None) -> None:
        self._project, self._dataset = project, dataset
        self._source = _client_source.get() or (lambda: nullcontext(default_client(project)))
        # By table: BigQuery's estimate for the Storage Read sessions opened so far.
        self.bytes_read: dict[str, int] = {}

    @cached_property
    def client(self) -> bigquery.Client:
        try:
            with self._source() as client:
                return cast(bigquery.Client, _BoundedClient(client, self._project, self._dataset))
        except OSError:
            raise StoreError("The Google credentials name no project. Set load.project_id.") from None

    @cached_property
    def reader(self) -> bigquery_storage_v1.BigQueryReadClient:
        if not os.environ.get(REST_EMULATOR):
            with self._source():
                return bigquery_storage_v1.BigQueryReadClient()  # type: ignore[no-untyped-call]
        if not (address := os.environ.get(GRPC_EMULATOR)):
            raise StoreError(
                f"{REST_EMULATOR} is set. Set {GRPC_EMULATOR} to the emulator's gRPC address too."
            )
        import grpc  # type: ignore[import-untyped]
        from google.cloud.bigquery_storage_v1.services.big_query_read import transports

        channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
        return bigquery_storage_v1.BigQueryReadClient(  # type: ignore[no-untyped-call]
            transport=transports.BigQueryReadGrpcTransport(channel=channel)
        )

    def run(self, sql: str, parameters: Parameters | None = None, **options: object) -> bigquery.QueryJob:
        """Runs a statement once, to its end. `options` are those of `QueryJobConfig`."""
        values = [
            bigquery.ScalarQueryParameter(name, _PARAMETER_TYPES[type(value)], value)
            for name, value in (parameters or {}).items()
        ]
        settings = bigquery.QueryJobConfig(query_parameters=values, **options)
        job = self.client.query(sql, settings, job_retry=None)
        try:
            # The time-out bounds each request, but also ends the wait, so that is taken up again.
            while True:
                with suppress(TimeoutError):
                    job.result(job_retry=None, timeout=REQUEST_SECONDS)
                    break
        finally:
            # An interrupted writer must not give up the lock while its statement still runs.
            if job.state != "DONE" and not job.done():
                job.cancel(timeout=REQUEST_SECONDS)
                while not job.done():
                    time.sleep(1)
        return job

    def rows(self, sql: str, parameters: Parameters | None = None, **options: object) -> RowIterator:
        """Runs a query, again if it fails in passing, and returns its rows."""
        rows: RowIterator = retrying(self.run)(sql, parameters, **options).result(timeout=REQUEST_SECONDS)
        return rows

    def read(
        self, table: bigquery.Table, columns: Sequence[str], condition: str = ""
    ) -> Iterator[pa.RecordBatch]:
        """Top-level columns of a table, through the Storage Read API, which takes no parameters."""
        wanted = bigquery_storage_v1.types.ReadSession(
            table=table.reference.to_bqstorage(),
            data_format=bigquery_storage_v1.types.DataFormat.ARROW,
            read_options={"selected_fields": columns, "row_restriction": condition},
        )
        session = self.reader.create_read_session(
            parent=f"projects/{self.client.project}",
            read_session=wanted,
            max_stream_count=1,
            timeout=REQUEST_SECONDS,
        )
        before = self.bytes_read.get(table.table_id, 0)
        self.bytes_read[table.table_id] = before + session.estimated_total_bytes_scanned
        for stream in session.streams:
            schema = pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))
            for page in self.reader.read_rows(stream.name, timeout=_READ_SECONDS):  # type: ignore[no-untyped-call]
                yield pa.ipc.read_record_batch(page.arrow_record_batch.serialized_record_batch, schema)

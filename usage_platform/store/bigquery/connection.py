"""Google's clients, what to retry, and what to tell the user when a call fails."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from functools import cached_property

import pyarrow as pa
import requests
from google.api_core import exceptions
from google.api_core.retry import Retry
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery, bigquery_storage_v1

from usage_platform.core.errors import StoreError, UsagePlatformError

Parameters = Mapping[str, str | int | date]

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


class Connection:
    """Connects at first use, with Google's default credentials, or with none to an emulator."""

    def __init__(self, project: str | None) -> None:
        self._project = project
        # By table: BigQuery's estimate for the Storage Read sessions opened so far.
        self.bytes_read: dict[str, int] = {}

    @cached_property
    def client(self) -> bigquery.Client:
        if os.environ.get(REST_EMULATOR):
            return bigquery.Client(self._project or "local", AnonymousCredentials())  # type: ignore[no-untyped-call]
        try:
            return bigquery.Client(self._project)
        except OSError:
            raise StoreError("The Google credentials name no project. Set load.project_id.") from None

    @cached_property
    def reader(self) -> bigquery_storage_v1.BigQueryReadClient:
        if not os.environ.get(REST_EMULATOR):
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
            job.result(job_retry=None)
        finally:
            # An interrupted writer must not give up the lock while its statement still runs.
            if job.state != "DONE" and not job.done():
                job.cancel()
                while not job.done():
                    time.sleep(1)
        return job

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
            parent=f"projects/{self.client.project}", read_session=wanted, max_stream_count=1
        )
        before = self.bytes_read.get(table.table_id, 0)
        self.bytes_read[table.table_id] = before + session.estimated_total_bytes_scanned
        for stream in session.streams:
            schema = pa.ipc.read_schema(pa.py_buffer(session.arrow_schema.serialized_schema))
            for page in self.reader.read_rows(stream.name):  # type: ignore[no-untyped-call]
                yield pa.ipc.read_record_batch(page.arrow_record_batch.serialized_record_batch, schema)

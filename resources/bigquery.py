"""The BigQuery resource of a deployment that brings none of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from dagster_gcp import BigQueryResource
from google.cloud import bigquery

from usage_platform.store.bigquery.connection import REST_EMULATOR, default_client


class DefaultBigQueryResource(BigQueryResource):
    """dagster-gcp's resource, which looks for no credentials while `BIGQUERY_EMULATOR_HOST` is set."""

    @contextmanager
    def get_client(self) -> Iterator[bigquery.Client]:
        if os.environ.get(REST_EMULATOR):
            yield default_client(self.project, self.location)
        else:
            with super().get_client() as client:
                yield client

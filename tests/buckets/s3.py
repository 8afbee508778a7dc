"""moto's S3 on loopback, behind a front that records and refuses requests."""

import logging
import threading
from contextlib import contextmanager

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from tests.buckets.service import Request, Service

# S3 answers unknown credentials with a 403 too.
_REFUSALS = {
    401: "<Error><Code>InvalidAccessKeyId</Code><Message>The key does not exist.</Message></Error>",
    403: "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>",
}


class S3(Service):
    scheme, role = "s3", "s3:ListBucket and s3:GetObject"

    def __init__(self):
        super().__init__()
        self.backend, self.moto = s3_backends[DEFAULT_ACCOUNT_ID]["aws"], create_backend_app("s3")

    def create(self, bucket):
        self.backend.create_bucket(bucket, "us-east-1")

    def buckets(self):
        return set(self.backend.buckets)

    def put(self, bucket, key, content, age=0):
        self.backend.put_object(bucket, key, content).last_modified = self.moment(age).replace(tzinfo=None)

    def delete(self, bucket, key):
        self.backend.delete_object(bucket, key)

    def __call__(self, environ, start_response):
        bucket, _, key = environ["PATH_INFO"].encode("latin-1").decode()[1:].partition("/")
        is_listing = "list-type" in environ["QUERY_STRING"]
        is_read = environ["REQUEST_METHOD"] in ("GET", "HEAD")
        kind = "list" if is_listing else "bucket" if not key else "read" if is_read else "write"
        status = self.admit(Request(kind, bucket, key))
        return (Response(_REFUSALS[status], 403) if status else self.moto)(environ, start_response)


@contextmanager
def running():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    service = S3()
    server = make_server("127.0.0.1", 0, service, threaded=True)
    service.variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}"}
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield service
    server.shutdown()

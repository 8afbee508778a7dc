"""gcp-storage-emulator on loopback. A front adds roles, paging, `moveTo` and the XML calls of polars."""

import json
import re
import secrets
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import format_datetime
from functools import partial
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from gcp_storage_emulator.handlers import buckets, objects
from gcp_storage_emulator.server import RequestHandler, Router
from gcp_storage_emulator.storage import Storage

from tests.buckets.service import Request, Service

_OBJECTS = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)/o(?:/([^/]+))?(?:/moveTo/o/(.+))?/?")
_BUCKETS = re.compile(r"/storage/v1/b(/[^/]*)?/?")
_REFUSALS = {
    401: "Anonymous caller does not have storage.objects.list access to the Google Cloud Storage bucket.",
    403: "usage@example.com does not have the permission on the Google Cloud Storage bucket.",
}


class CloudStorage(Service):
    scheme, role = "gs", "roles/storage.objectViewer"

    def __init__(self):
        super().__init__()
        self.storage, self.uploads, self.turn = Storage(use_memory_fs=True), {}, threading.RLock()
        # Even in memory, it would write out its whole index after each change.
        self.storage._write_config_to_file = lambda: None
        # roles/storage.objectUser may neither look at a bucket nor create one.
        self.may_manage_buckets = False

    def create(self, bucket):
        buckets.create_bucket(bucket, self.storage)

    def buckets(self):
        return set(self.storage.buckets)

    def put(self, bucket, key, content, age=0):
        entry = objects._make_object_resource("", bucket, key, "application/octet-stream", str(len(content)))
        entry["updated"] = f"{self.moment(age):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
        with self.turn:
            self.storage.create_file(bucket, key, content, objects._checksums(content, entry))

    def delete(self, bucket, key):
        with self.turn:
            self.storage.delete_file(bucket, key)

    def contents(self, bucket):
        return {key: self.storage.get_file(bucket, key) for key in self.storage.objects.get(bucket, {})}


class _Front(RequestHandler):
    def __init__(self, service, *arguments):
        self.service = service
        # gcsfs asks in two ways at once, and hangs up on the slower one.
        with suppress(ConnectionError):
            super().__init__(service.storage, *arguments)

    def route(self):
        address = urlsplit(self.path)
        self.query = {name: value for name, [value] in parse_qs(address.query, True).items()}
        found, is_xml = _OBJECTS.fullmatch(address.path), "/storage/v1" not in address.path
        if is_xml:
            bucket, _, key = unquote(address.path)[1:].partition("/")
        else:
            bucket, key, target = (unquote(each or "") for each in found.groups()) if found else ("", "", "")
        kind = "write" if self.command not in ("GET", "HEAD") else "read" if key else "list"
        if _BUCKETS.fullmatch(address.path):
            kind = "bucket"
        status = self.service.admit(Request(kind, bucket, key, is_xml))
        if status or (kind == "bucket" and not self.service.may_manage_buckets):
            self.body()
            status = status or 403
            return self.answer(status, json.dumps({"error": {"code": status, "message": _REFUSALS[status]}}))
        with self.service.turn:
            if is_xml:
                return self.xml(bucket, key)
            if kind == "list" and bucket in self.storage.buckets:
                return self.page(bucket)
            if target and key in self.storage.objects.get(bucket, {}):
                self.body()
                moved = objects._copy("", self.storage, bucket, key, bucket, target)
                self.storage.delete_file(bucket, key)
                return self.answer(200, json.dumps(moved))
            return Router(self).handle(self.command)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = route

    def page(self, bucket):
        items, prefixes = self.storage.get_file_list(
            bucket, self.query.get("prefix") or None, self.query.get("delimiter") or None
        )
        start = int(self.query.get("pageToken", 0))
        end = start + min(int(self.query.get("maxResults", 1000)), 1000)
        page = {"kind": "storage#objects", "items": items[start:end], "prefixes": [] if start else prefixes}
        self.answer(200, json.dumps(page | ({"nextPageToken": str(end)} if end < len(items) else {})))

    def xml(self, bucket, key):
        body, uploads, upload = self.body(), self.service.uploads, self.query.get("uploadId")
        if self.command in ("GET", "HEAD"):
            return self.xml_read(bucket, key)
        if "uploads" in self.query:
            uploads[upload := secrets.token_hex(8)] = {}
            return self.answer(200, f"<Result><UploadId>{upload}</UploadId></Result>")
        if "partNumber" in self.query:
            uploads[upload][int(self.query["partNumber"])] = body
            return self.answer(200)
        if upload:
            body = b"".join(part for _, part in sorted(uploads.pop(upload).items()))
        if self.command != "DELETE":
            self.service.put(bucket, key, body)
        return self.answer(200, "<Result><ETag>1</ETag></Result>" if upload else "")

    def xml_read(self, bucket, key):
        if key not in self.storage.objects.get(bucket, {}):
            return self.answer(404)
        content = self.storage.get_file(bucket, key)
        if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return self.answer(200, content)
        size, (first, last) = len(content), wanted.groups()
        start = int(first) if first else max(size - int(last), 0)
        end = min(int(last) + 1, size) if first and last else size
        return self.answer(206, content[start:end], {"Content-Range": f"bytes {start}-{end - 1}/{size}"})

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status, content="", headers=None):
        content = content.encode() if isinstance(content, str) else content
        self.send_response(status)
        usual = {"ETag": '"1"', "Last-Modified": format_datetime(datetime.now(UTC), usegmt=True)}
        for name, value in (usual | {"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


class _Server(ThreadingHTTPServer):
    # polars opens many connections at once.
    request_queue_size = 256


@contextmanager
def running():
    service = CloudStorage()
    with _Server(("127.0.0.1", 0), partial(_Front, service)) as server:
        service.variables = {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield service
        server.shutdown()

"""What the two servers share: a record of requests, and refusals on demand."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta


@dataclass(frozen=True)
class Request:
    # list, read, write, or bucket for one about a bucket itself.
    kind: str
    bucket: str
    key: str
    # Only polars speaks Cloud Storage's XML API.
    is_by_polars: bool = False


class Service:
    def __init__(self):
        self.requests = []
        # Gives the status with which to refuse a request, or None.
        self.refusal = lambda request: None

    def admit(self, request):
        self.requests.append(request)
        return self.refusal(request)

    def moment(self, age):
        return datetime.now(UTC) - timedelta(seconds=age)


class Bucket:
    """A new, empty bucket, which the test fills past the server's front."""

    def __init__(self, service):
        self.service, self.name = service, f"test-{secrets.token_hex(4)}"
        self.url = f"{service.scheme}://{self.name}"
        service.create(self.name)

    def put(self, key, content, age=3600):
        self.service.put(self.name, key, content, age)

    def delete(self, key):
        self.service.delete(self.name, key)

    def refuse(self, status, when=lambda request: True):
        self.service.refusal = lambda request: (
            status if request.bucket == self.name and when(request) else None
        )

    def take_requests(self):
        """The kinds of the requests since the last call."""
        kinds = [request.kind for request in self.service.requests if request.bucket in (self.name, "")]
        self.service.requests.clear()
        return kinds

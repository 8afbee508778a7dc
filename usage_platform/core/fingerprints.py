"""Short digests that tell whether something has changed."""

import hashlib
import json


def fingerprint(*values: object) -> str:
    """A short, stable digest of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]

"""Paths that may be local or in a bucket."""

from upath import UPath


def locate(location: str) -> UPath:
    """A local path, or one on `gs://`, whose listings gcsfs would otherwise remember for ever."""
    return UPath(location, use_listings_cache=False) if location.startswith("gs://") else UPath(location)


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file")

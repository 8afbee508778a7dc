"""Cloud Storage and S3: opening an address, listing objects, and wording a service's refusal."""

from __future__ import annotations

import glob
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from usage_platform.core.errors import AccessError, SourceError, StoreError, UsageError, UsagePlatformError

if TYPE_CHECKING:
    from upath import UPath

# The key in usage.yaml that names the place.
Setting = Literal["source.path", "store.path"]

EMULATOR = "STORAGE_EMULATOR_HOST"
_ROLES = {
    ("gs", "source.path"): "roles/storage.objectViewer",
    ("gs", "store.path"): "roles/storage.objectUser",
    ("s3", "source.path"): "s3:ListBucket and s3:GetObject",
}
_HOW_TO_SIGN_IN = {
    "gs": "Run `gcloud auth application-default login`, attach a service account, or set "
    "GOOGLE_APPLICATION_CREDENTIALS to a key file.",
    "s3": "Attach a role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
}
_LIBRARIES = {"gcsfs", "s3fs"}
# By class name or S3 error code, since the libraries are slow to import and S3's may not be installed.
_BAD_CREDENTIALS = {
    *("GoogleAuthError", "NoCredentialsError", "PartialCredentialsError", "CredentialRetrievalError"),
    *("ProfileNotFound", "SSOError", "TokenRetrievalError"),
    *("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"),
}

# gcsfs logs a traceback before it raises, which Python prints if no handler takes it.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


def open_address(address: str) -> UPath:
    """A path in a bucket. Its listings are not cached, as the libraries would do for ever."""
    from upath import UPath

    scheme, _, rest = address.partition("://")
    if scheme not in _HOW_TO_SIGN_IN or not rest or glob.has_magic(rest.partition("/")[0]) or rest[0] == "/":
        raise UsageError(f"{address} is no local path, gs://BUCKET/... or s3://BUCKET/... address.")
    if scheme == "s3" and not find_spec("s3fs"):
        raise UsageError(
            f"Reading {address} needs the `s3` extra. In the clone of usage-platform: pip install '.[s3]'"
        )
    if scheme == "gs" and (emulator := os.environ.get(EMULATOR)):
        _point_polars_at(emulator)
        return UPath(address, use_listings_cache=False, token="anon")
    return UPath(address, use_listings_cache=False)


def _point_polars_at(emulator: str) -> None:
    """polars ignores the variable that gcsfs follows, so half of a store would go to the real service."""
    import polars as pl

    key = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
    url = emulator if "://" in emulator else f"http://{emulator}"
    os.environ["GOOGLE_SERVICE_ACCOUNT_KEY"] = json.dumps(key | {"gcs_base_url": url, "disable_oauth": True})
    pl.Config.set_default_credential_provider(None)


def list_objects(path: UPath, setting: Setting, start: str = "") -> dict[str, tuple[int, float]]:
    """The size and time of the object at a path or of all below it, by `bucket/key`. A request per 1,000.

    With `start`, only those whose name below the path begins so. A folder's placeholder ends in `/`.
    """
    with explained(path, setting):
        try:
            # Unlike `exists`, `is_file` and `glob`, this raises when access is refused.
            found: dict[str, dict[str, Any]] = path.fs.find(path.path, detail=True, prefix=start)
        except FileNotFoundError:
            raise _kind(setting)(
                f"The bucket {_bucket(path)} does not exist. Correct {setting}, or create the bucket."
            ) from None
    return {
        name: (info["size"], (info.get("mtime") or info["LastModified"]).timestamp())
        for name, info in found.items()
        if info["type"] == "file"
    }


def download(file: UPath, target: os.PathLike[str]) -> None:
    """Fetches a source's file in one request, so that all of it is of one version."""
    in_one_piece = {"concurrency": 1} if file.protocol == "gs" else {"max_concurrency": 1}
    with explained(file, "source.path", refusal=AccessError):
        file.fs.get_file(file.path, os.fspath(target), **in_one_piece)


@contextmanager
def explained(
    place: Path | UPath, setting: Setting, refusal: type[UsagePlatformError] | None = None
) -> Iterator[None]:
    """Turns the failure of a request to a bucket into an error that names the mend. Others pass through."""
    try:
        yield
    except (UsagePlatformError, FileNotFoundError):
        raise
    except Exception as error:
        if isinstance(place, Path):
            raise
        role, kind = _ROLES.get((place.protocol, setting)), _kind(setting)
        if role is None or not _came_from_a_request(error):
            raise
        action = f"Cannot {'read' if setting == 'source.path' else 'use'} {place}"
        grant, (status, names) = f"{role} on {_bucket(place)}", _diagnose(error)
        # The libraries' own texts are left out here: they can quote a key file or a token.
        if status == 401 or names & _BAD_CREDENTIALS:
            raise kind(
                f"{action}: there are no valid credentials. {_HOW_TO_SIGN_IN[place.protocol]} "
                f"They need {grant}."
            ) from None
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
        if status == 403:
            raise (refusal or kind)(f"{action}: access is denied (403: {cause}). Grant {grant}.") from None
        raise kind(f"{action}: the request failed ({cause}). Check {setting}, or try again later.") from None


def _diagnose(error: Exception) -> tuple[int | None, set[str]]:
    """The HTTP status, if there was an answer, and the names that the error goes by."""
    names = {each.__name__ for each in type(error).__mro__}
    if answer := _s3_answer(error):
        return answer.get("ResponseMetadata", {}).get("HTTPStatusCode"), {answer["Error"].get("Code")}
    return (403 if str(error).startswith("Forbidden") else getattr(error, "code", None)), names


def _s3_answer(error: Exception) -> dict[str, Any] | None:
    """s3fs raises an OSError in place of botocore's, which holds the answer."""
    answer = getattr(error.__cause__ or error, "response", None)
    return answer if isinstance(answer, dict) and "Error" in answer else None


def _came_from_a_request(error: Exception) -> bool:
    """gcsfs raises plain OSErrors and ValueErrors, so only the traceback tells them from others."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
        trace = trace.tb_next
    return trace is not None


def _kind(setting: Setting) -> type[UsagePlatformError]:
    return SourceError if setting == "source.path" else StoreError


def _bucket(path: UPath) -> str:
    return f"{path.protocol}://{path.path.partition('/')[0]}"

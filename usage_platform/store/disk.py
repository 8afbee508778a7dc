"""Words a full disk alike, whichever library ran into it."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from usage_platform.core.errors import StoreError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def explaining_a_full_disk(place: object) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        # polars keeps the number only in its message.
        found = re.search(r"\(os error (\d+)\)", str(error))
        number = int(found[1]) if found else getattr(error, "errno", None)
        if number not in _NO_ROOM:
            raise
        raise StoreError(
            f"Cannot write to {place}: {os.strerror(number)}. Nothing is lost. Make room and run again."
        ) from None

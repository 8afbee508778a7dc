"""Keeps the cores busy while numpy, which takes only one, is loaded or works on a batch."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

# Without it, numpy sets this variable as it loads, which crashes a thread of polars that is reading another.
if "OPENBLAS_MAIN_FREE" not in os.environ:
    import numpy  # noqa: F401

_Item = TypeVar("_Item")


def ahead(items: Iterator[_Item], most: int = 1) -> Iterator[_Item]:
    """Makes up to so many items in another thread before they are asked for."""
    with begun(items, most) as made:
        yield from made


@contextmanager
def begun(items: Iterator[_Item], most: int) -> Iterator[Iterator[_Item]]:
    """As `ahead`, but it begins at once."""
    pool = ThreadPoolExecutor(1)
    coming = deque(pool.submit(next, items, None) for _ in range(most))

    def made() -> Iterator[_Item]:
        while (item := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, items, None))
            yield item

    try:
        yield made()
    finally:
        pool.shutdown(cancel_futures=True)

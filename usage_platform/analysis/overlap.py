"""Keeps the cores busy while numpy, which takes only one, is loaded or works on a batch."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

# Without it, numpy sets this variable as it loads, which crashes a thread of polars that is reading another.
if "OPENBLAS_MAIN_FREE" not in os.environ:
    import numpy  # noqa: F401

_Item = TypeVar("_Item")


def ahead(items: Iterator[_Item], most: int = 1) -> Iterator[_Item]:
    """Makes up to so many items in another thread before they are asked for, beginning at once."""
    pool = ThreadPoolExecutor(1)
    coming = deque(pool.submit(next, items, None) for _ in range(most))

    def made() -> Iterator[_Item]:
        try:
            while (item := coming.popleft().result()) is not None:
                coming.append(pool.submit(next, items, None))
                yield item
        finally:
            pool.shutdown(cancel_futures=True)

    return made()

"""Keeps the cores busy during steps that take only one, as numpy's and small queries do."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

_Item = TypeVar("_Item")


def together(*tasks: Callable[[], _Item]) -> list[_Item]:
    """Runs the tasks at once, and returns their results."""
    with ThreadPoolExecutor(pl.thread_pool_size() + 1) as pool:
        return [each.result() for each in list(map(pool.submit, tasks))]


def ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Makes each item in another thread, while the one before it is worked on."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item

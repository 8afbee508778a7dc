"""Reads deliveries of hits in any format: splits them by day, and turns their rows into hits.

A delivery is read in two steps. `split_file` sorts its rows, unchanged, into one Parquet file per day
and notes how it read them. `to_hits` maps such rows to the hit schema, as often as tables are built.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from usage_platform.sources.discovery import find_files

if TYPE_CHECKING:
    from usage_platform.sources.hits import (
        digests,
        explain,
        needed_columns,
        needless_columns,
        time_columns,
        to_hits,
    )
    from usage_platform.sources.split import Split, split_file, split_parts

__all__ = [
    "Split",
    "digests",
    "explain",
    "find_files",
    "needed_columns",
    "needless_columns",
    "split_file",
    "split_parts",
    "time_columns",
    "to_hits",
]


def __getattr__(name: str) -> Any:
    """Loads the readers on first use: a run that finds no new file needs none of them."""
    if name not in __all__:
        raise AttributeError(name)
    module = "split" if name.lower().startswith("split") else "hits"
    return getattr(import_module(f"{__name__}.{module}"), name)

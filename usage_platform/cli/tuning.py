"""Process-wide settings for speed. A command may choose them; a library may not."""

import atexit
import gc
import os
import re
import sys

_ALLOCATOR = "_RJEM_MALLOC_CONF"
_POLARS_DEFAULTS = r"^(dirty_decay_ms:500,muzzy_decay_ms:-?\d+,?)+"


def tune_process() -> None:
    """Call this before polars is imported."""
    # Each day frees and takes the same large blocks. Handing them back to the system in between,
    # as polars' allocator does after half a second, costs a tenth of a run in page faults.
    # With one arena, a thread reuses what another has freed.
    ours = "dirty_decay_ms:10000,muzzy_decay_ms:0,narenas:1,oversize_threshold:0"
    # A parent that has imported polars hands down polars' defaults, in front of what the user has set.
    users = re.sub(_POLARS_DEFAULTS, "", os.environ.get(_ALLOCATOR, ""))
    os.environ[_ALLOCATOR] = f"{ours},{users}".rstrip(",")
    # Its threads spin from numpy's import on, and no matrix here is large enough for them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # numpy would set it while it loads, which is not safe beside polars' threads.
    os.environ.setdefault("OPENBLAS_MAIN_FREE", "1")
    # Looking for plugins reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # A thread that comes back from polars or DuckDB would wait 5 ms for one that runs Python.
    sys.setswitchinterval(0.0005)
    # Importing Dagster makes a million objects and no garbage, and would set off a collection for each 700.
    gc.set_threshold(1_000_000)
    # Nor is there any point in searching them for cycles as the process ends.
    atexit.register(gc.freeze)


def tune_for_arrays() -> None:
    """Has numpy reuse its freed arrays. Call it before any thread starts, if there is memory to spare."""
    import ctypes

    # A short-lived array uses too little of a huge page to pay for clearing it.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    # The options are those of GNU's C library.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        top_pad, mmap_threshold, most_arenas = -2, -3, -8
        for option, value in {top_pad: 64 << 20, mmap_threshold: 32 << 20, most_arenas: 1}.items():
            mallopt(option, value)

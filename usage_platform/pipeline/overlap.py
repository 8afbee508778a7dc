"""Runs unsharded days so that one overlaps the next, since no single step keeps all cores busy."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import pairwise

import polars as pl

from usage_platform.pipeline.clients import ClientPass, ClientsOfDay, Recipe, Sessionized
from usage_platform.pipeline.desk import Desk
from usage_platform.tables.hits import HITS

# A day's hits and the 28 days' clients together. With more, two days would not fit in 3 GB.
OVERLAP_ROWS = 1_500_000


def run_days(
    recipe: Recipe,
    desk: Desk,
    days: Sequence[date],
    read: Callable[[date], pl.DataFrame],
    conclude: Callable[[date, ClientsOfDay], None],
    mau: int,
) -> Iterator[date]:
    """Yields each day once `conclude` has had it. `mau` is that of the day before the first."""
    client_pass = ClientPass(recipe, desk)

    def finish(day: date, sessionized: Sessionized) -> int:
        clients = client_pass.roll_up(day, sessionized)
        conclude(day, clients)
        return clients.counts["mau"]

    with ThreadPoolExecutor(max_workers=1) as beside:
        sessionized = client_pass.sessionize(days[0], read(days[0]))
        for previous, day in pairwise(days):
            finishing = beside.submit(finish, previous, sessionized)
            if desk.rows[HITS.name, previous] + mau > OVERLAP_ROWS:
                desk.wait(HITS)
            sessionized = client_pass.sessionize(day, read(day))
            mau = finishing.result()
            yield previous
    finish(days[-1], sessionized)
    yield days[-1]

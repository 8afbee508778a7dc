"""The one sort of a day: by client, then time, then the source's sequence, then content."""

from typing import NamedTuple

import polars as pl

from usage_platform.core import rare
from usage_platform.core.hit import Frame
from usage_platform.tables.table import Day, Step

# Present when a day's rows come from several deliveries. It never decides an order.
DELIVERY = "_delivery"
_NOT_CONTENT = {DELIVERY, "client_id", "tstamp", "sequence", "original_revenue"}
_COPIED_TEXT = [pl.col(pl.String) + "", pl.col(pl.List(pl.String)).list.eval(pl.element() + "")]


class Timeline(NamedTuple):
    # The distinct client ids, null included. A client's position here is its number.
    client_ids: pl.Series
    # Each row's client number.
    clients: pl.Series
    # Row numbers, sorted.
    order: pl.Series
    # Those of them that share client and time with another row.
    tied: pl.Series


def number_values(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct values of a text column, and each row's position among them. Null is a value."""
    # Hashes are grouped in half the time. Only a clash needs the values.
    first = _first_rows(values.hash())
    if not values.gather(first).equals(values):
        first = _first_rows(values)
    is_first = first == pl.int_range(len(values), dtype=pl.UInt32, eager=True)
    numbers = (is_first.cum_sum() - 1).rechunk().gather(first)
    return detached(values.filter(is_first).to_frame()).to_series(), numbers


def _first_rows(values: pl.Series) -> pl.Series:
    """For each row, the first that has its value."""
    return values.to_frame("value").with_row_index("row").select(pl.min("row").over("value")).to_series()


def is_shared(hashes: pl.Series) -> pl.Series:
    """Whether another row has each row's hash. Where few do, a sort finds them sooner than grouping."""
    ascending = hashes.drop_nulls().sort()
    return hashes.is_in(ascending.filter(ascending == ascending.shift()).implode()).fill_null(False)


def detached(frame: Frame) -> Frame:
    """Copies the text, so that a few rows do not keep alive the buffers of all those they were taken from."""
    return frame.with_columns(_COPIED_TEXT)


def timeline(raw: pl.DataFrame) -> Timeline:
    client_ids, clients = number_values(raw["client_id"])
    microseconds = pl.col("tstamp").to_physical()
    # A day's microseconds fit 37 bits, so client and time make one integer, which sorts fastest.
    client_and_time = pl.lit(clients).cast(pl.Int64) * (1 << 37) + (microseconds - microseconds.min())
    key = raw.select(client_and_time.alias("key")).to_series().rechunk()
    if len(client_ids) >= 1 << 26:
        raise OverflowError("A shard holds at most 67 million clients a day. Raise engine.shards.")
    order = key.arg_sort()
    ascending = key.gather(order)
    places = (ascending.eq_missing(ascending.shift()) | ascending.eq_missing(ascending.shift(-1))).arg_true()
    tied = order.gather(places)
    if len(tied):
        ties = rare.comparable(raw[tied])
        content = ["sequence", *sorted(set(ties.columns) - _NOT_CONTENT)]
        ties = ties.with_columns(_key=ascending.gather(places))
        filled = [name for name in content if ties[name].null_count() < len(tied)]
        tied = tied.gather(ties.select(pl.arg_sort_by("_key", *filled, nulls_last=True)).to_series())
        order = order.scatter(places, tied)
    return Timeline(client_ids, clients.rechunk(), order, tied)


def _given(day: Day) -> pl.DataFrame:
    raise TypeError("The pass is given the day's rows.")


# The day's rows of the archive in the hit schema, with DELIVERY and every table's `fields`.
# Every table comes from it, so its version is raised when all of them change.
DELIVERED = Step("delivered", compute=_given, per_client=True, is_large=True, version=2)
TIMELINE = Step(
    "timeline",
    compute=lambda day: timeline(day.get(DELIVERED)),
    reads=[DELIVERED],
    per_client=True,
    is_large=True,
)

"""`order_reports`: the first report of each order, by which a later one is known as a repeat."""

import polars as pl

from usage_platform.config import Config
from usage_platform.tables.client_past import sample_ids
from usage_platform.tables.hit_filter import VERDICTS
from usage_platform.tables.money import CONVERTED
from usage_platform.tables.table import ALL_DAYS, Day, Step, Table, optional, required

_ORDER = ["client_id", "order_id", "event", "original_revenue", "currency"]


def table(config: Config) -> Table:
    return Table(
        "order_reports",
        "One row per client, order id, event and amount, on the day it is first reported.",
        columns={
            "submission_date": required(pl.Date, "The day."),
            "client_id": required(pl.String, "The cookie or device."),
            "sample_id": required(pl.Int32, "The client's sample, 0 to 99."),
            "order_id": required(pl.String, "The order."),
            "event": required(pl.String, "The event that reported it."),
            "original_revenue": required(pl.Float64, "The amount as it was delivered."),
            "currency": optional(pl.String, "Its currency, if the source names one."),
        },
        rules={"each order stands once": pl.struct("submission_date", *_ORDER).is_unique()},
        compute=_firsts,
        reads=[REPORTS],
        per_client=True,
        is_internal=True,
        shown_as="hits",
    )


def _reports(day: Day) -> pl.DataFrame:
    """The counted hits that have an order id and an amount: their `row`, and whether each `is_repeat`."""
    hits = day.get(CONVERTED).hits
    has_order = hits["order_id"].is_not_null() & hits["original_revenue"].is_not_null()
    rows = day.get(VERDICTS).counted
    rows = rows.filter(has_order.gather(rows)) if has_order.any() else rows.clear()
    reports = hits.select(_ORDER)[rows].with_columns(row=rows)
    if reports.is_empty():
        return reports.with_columns(is_repeat=False)
    known = day.earlier("order_reports").join(reports.lazy(), on=_ORDER, how="semi", nulls_equal=True)
    before = known.select(*_ORDER, is_known=True).unique().collect()
    return reports.join(before, on=_ORDER, how="left", nulls_equal=True, maintain_order="left").with_columns(
        is_repeat=pl.col("is_known").is_not_null() | ~pl.struct(_ORDER).is_first_distinct()
    )


def _firsts(day: Day) -> pl.DataFrame:
    firsts = day.get(REPORTS).filter(~pl.col("is_repeat"))
    return firsts.with_columns(sample_ids(firsts["client_id"]), submission_date=pl.lit(day.date))


def _priced(day: Day) -> pl.DataFrame:
    hits, repeats = day.get(CONVERTED).hits, day.get(REPORTS).filter("is_repeat")["row"]
    hits = hits.with_columns(is_repeat=pl.repeat(False, hits.height, eager=True).scatter(repeats, True))
    return hits.with_columns(revenue=pl.when(~pl.col("is_repeat")).then("revenue")) if len(repeats) else hits


REPORTS = Step(
    "reported_orders",
    compute=_reports,
    reads=[CONVERTED, VERDICTS],
    looks_back={"order_reports": ALL_DAYS},
    per_client=True,
    is_large=True,
    shown_as="hits",
)
# The day's rows as the tables count them: with `is_repeat`, and `revenue` converted and null for repeats.
PRICED = Step(
    "priced", compute=_priced, reads=[CONVERTED, REPORTS], per_client=True, is_large=True, shown_as="hits"
)

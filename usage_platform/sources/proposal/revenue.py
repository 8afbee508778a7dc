"""Guesses where a source without a column named for revenue has its amounts."""

from dataclasses import dataclass

import polars as pl

from usage_platform.sources.formats import orders
from usage_platform.sources.proposal.columns import Cells, named
from usage_platform.sources.values.numbers import read_numbers
from usage_platform.sources.values.series import matches

_TOTALS = "total total_amount total_price line_total order_value purchase_amount sales amount value"
_PRICES, _COUNTS = "unit_price price", "quantity qty"
_PAID = (
    r"(?i)^[\W_]*(purchased?|buy|bought|order(ed)?|sale|transaction|payment|paid|renewal"
    r"|(completed?|placed?)[\W_]*(order|purchase)|.*[\W_](purchased?|paid|renewed)"
    r"|(order|purchase|checkout|payment|charge)[\W_]*(completed?|placed|succeeded|success(ful)?|received))[\W_]*$"
)


@dataclass(frozen=True)
class Revenue:
    column: str  # as `source.columns` takes it
    events: list[str]  # for `source.revenue_events`; empty if every amount is revenue
    is_sure: bool


def guess(cells: Cells, events: pl.Series | None) -> Revenue | None:
    """Sure if the amounts are on purchases, or are the lines of orders in a file of nothing else."""
    totals, prices, counts = (
        [name for name in named(cells, words) if _holds_amounts(cells[name])]
        for words in (_TOTALS, _PRICES, _COUNTS)
    )
    lines = [(count, price) for count in counts[:1] for price in prices[:1]]
    choices = [*((name,) for name in totals), *lines, *((name,) for name in prices)]
    if events is None:
        sure = [each for each in choices if each in lines or not each[0].lower().endswith(("value", "price"))]
        has_orders = bool(lines or named(cells, "order_id invoice_id invoice_no transaction_id currency"))
        return Revenue(" * ".join((sure or choices)[0]), [], bool(sure) and has_orders) if choices else None
    is_paid = matches(events, _PAID)
    for factors in choices:
        has_amount = pl.select(pl.all_horizontal(cells[name].is_not_null() for name in factors)).to_series()
        # A count that few purchases have would leave the others without an amount.
        if (has_amount & is_paid).sum() > is_paid.sum() / 2:
            earning = events.filter(has_amount & (is_paid | orders.is_refund(events)))
            return Revenue(" * ".join(factors), earning.unique().sort().to_list(), True)
    return Revenue(" * ".join(choices[0]), [], False) if choices else None


def _holds_amounts(values: pl.Series) -> bool:
    numbers = read_numbers(values, ".").drop_nulls()
    return numbers.is_finite().sum() > numbers.len() * 0.9

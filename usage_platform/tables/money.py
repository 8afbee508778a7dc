"""Converts a day's amounts into the project's currency."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from usage_platform.tables.ordering import DELIVERED
from usage_platform.tables.table import Day, Step

# What begins the names of a day's counts. A currency's code follows.
NAMED, CONVERTED_TO, WITHOUT_RATE = "amounts in: ", "converted to: ", "no rate: "
# The readers' code for text that is no currency.
_NO_CURRENCY = "XXX"


class Converted(NamedTuple):
    hits: pl.DataFrame
    # None if no amount names a currency, so that any would give these hits.
    currency: str | None


def commonest_currency(amounts: Mapping[str, int]) -> str | None:
    """The currency that most amounts name, given how many name each. Dollars win a tie."""
    codes = (code for code, count in amounts.items() if count and code != _NO_CURRENCY)
    return min(codes, key=lambda code: (-amounts[code], code != "USD", code), default=None)


def count_currencies(currencies: pl.Series) -> Counter[str]:
    return Counter(dict(currencies.drop_nulls().value_counts().rows()))


def _convert(day: Day) -> Converted:
    hits = day.get(DELIVERED)
    if not (named := count_currencies(hits["currency"])):
        return Converted(hits, None)
    # Until some days are built, nobody knows what most amounts name. The plan redoes a wrong guess.
    own = day.currency or commonest_currency(named)
    rates = {**day.rates, own: 1.0} if own else {}
    rate = pl.col("currency").replace_strict(rates, default=None, return_dtype=pl.Float64)
    is_own = (pl.col("currency").is_null() | (rate == 1)).fill_null(False)
    revenue = pl.when(is_own).then("revenue").otherwise((pl.col("revenue") * rate).round(9))
    return Converted(hits.with_columns(revenue=revenue), own)


CONVERTED = Step(
    "converted",
    compute=_convert,
    reads=[DELIVERED],
    settings=["revenue"],
    per_client=True,
    is_large=True,
)

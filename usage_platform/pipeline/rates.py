"""Reads `revenue.rates`: what each other currency is worth, and since when."""

import re
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from usage_platform.config import Config
from usage_platform.config.kinds import HIGHEST_RATE
from usage_platform.core.errors import ConfigError

# Date, currency and rate, in the order of dates.
Rates = list[tuple[date, str, float]]
_COLUMNS = ("date", "currency", "rate")


def read_rates(config: Config) -> Rates:
    given = config.revenue.rates
    if not isinstance(given, str):
        return [(date.min, currency, rate) for currency, rate in given.items()]
    from usage_platform.sources.limits import Refusal

    try:
        return _read_file(Path(given), config.timezone)
    except Refusal as refusal:
        # The reader also offers settings of `source`, which do not apply to this file.
        raise ConfigError(f"{given}: {re.sub(r',? or set source[.].*', '.', str(refusal))}") from None


def rates_on(rates: Rates, day: date) -> dict[str, float]:
    """A rate holds from its date until the currency's next."""
    return {currency: rate for since, currency, rate in rates if since <= day}


def _read_file(path: Path, timezone: str) -> Rates:
    from usage_platform.sources import columns, containers
    from usage_platform.sources.limits import Refusal
    from usage_platform.sources.reading import ROW
    from usage_platform.sources.values import numbers, times

    def is_header(names: Iterable[str]) -> bool:
        return {*map(columns.key, names)}.issuperset(_COLUMNS)

    with TemporaryDirectory(prefix="usage-platform-") as scratch:
        file = containers.open_file(path, Path(scratch), "utf-8", is_header)
        rows = pl.concat([pl.DataFrame(), *file.batches()], how="diagonal_relaxed")
    cells = columns.Columns(rows)
    if rows.is_empty() or not is_header(cells.names):
        raise Refusal("a file of rates needs the columns date, currency and rate, and a row.")
    orders, doubtful = times.date_clues(cells.raw("date"))
    if len(orders) > 1 or (doubtful and not orders):
        raise Refusal("its dates could have day or month first. Write them as 2026-01-31.")
    marks, _ = numbers.decimal_clues(cells.raw("rate"))
    moments = times.read_times(cells.raw("date"), timezone, timezone, min(orders, default=None))
    # No rate is written with thousands marks, so 1,085 beside no other clue has a decimal comma.
    has_comma = marks == {","} or (not marks and cells.text("rate").str.contains(",").any())
    rates = pl.DataFrame(
        {
            ROW: rows[ROW],
            "date": times.local_days(moments, timezone),
            "currency": cells.text("currency").str.to_uppercase(),
            "rate": numbers.read_numbers(cells.raw("rate"), "," if has_comma else "."),
        }
    )
    faults = {
        "is broken": pl.lit(False) if cells.faults is None else pl.lit(cells.faults).is_not_null(),
        "has no readable date. Write it as 2026-01-31": pl.col("date").is_null(),
        "has no currency. Write its three-letter ISO code": ~pl.col("currency").str.contains("^[A-Z]{3}$"),
        "has no rate. Write a number above 0": ~pl.col("rate").is_between(0, HIGHEST_RATE, closed="right"),
        "gives a second rate for its date and currency": pl.col("rate")
        != pl.first("rate").over("date", "currency"),
    }
    for fault, is_faulty in faults.items():
        if (faulty := rates.filter(is_faulty.fill_null(True))).height:
            raise Refusal(f"row {faulty[ROW][0]} {fault}.")
    return rates.sort("date").select(_COLUMNS).rows()

"""Currencies as people write them, in a column or beside an amount."""

import polars as pl

from usage_platform.sources.values.series import first_of, nulls, without_placeholders

# ISO 4217's code for "no currency". It has no rate, so gems and points are never added to money.
UNKNOWN = "XXX"
CODES = ("USD", "EUR", "GBP", "CHF", "JPY", "CAD", "AUD", "SEK", "NOK", "DKK", "PLN", "INR", "BRL")
_SIGNS = {
    **{"$": "USD", "\u20ac": "EUR", "\xa3": "GBP", "\xa5": "JPY", "\u20b9": "INR", "\u20a9": "KRW"},
    **{"\u20bd": "RUB", "\u20ba": "TRY", "\u20aa": "ILS", "\u20b4": "UAH", "\u20ab": "VND", "\u0e3f": "THB"},
    **{"\u20b1": "PHP", "\u20a6": "NGN"},
}
_NAMES = {"US$": "USD", "R$": "BRL", "EURO": "EUR", "EUROS": "EUR", "RMB": "CNY"}


def shown_in(amounts: pl.Series) -> pl.Series:
    """The code or sign that is written beside each amount."""
    if amounts.dtype != pl.String or amounts.cast(pl.Float64, strict=False).count() == amounts.count():
        return nulls(amounts.len())
    return first_of(amounts.str.extract(f"(?i)({'|'.join(CODES)})"), amounts.str.extract(r"(\p{Sc})"))


def read_currencies(named: pl.Series, amounts: pl.Series) -> pl.Series:
    """The ISO code of the currency that is `named`, or else of the one that a written amount shows."""
    written = first_of(without_placeholders(named), shown_in(amounts))
    if (distinct := written.drop_nulls().unique()).is_empty():
        return written
    codes = distinct.str.normalize("NFKC").str.strip_chars().str.to_uppercase().replace(_SIGNS | _NAMES)
    codes = codes.set(~codes.str.contains("^[A-Z]{3}$"), UNKNOWN)
    return written.replace_strict(distinct, codes, default=None)

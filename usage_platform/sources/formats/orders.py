"""Revenue in the formats whose users name their own events and properties."""

import polars as pl

from usage_platform.sources.formats.format import Rule, column, shared
from usage_platform.sources.values.numbers import read_numbers
from usage_platform.sources.values.series import first_of, is_one_of, matches, only

# Events that carry an order's revenue although no money changes hands. Their words come in either order.
_UNPAID = "(?i)" + "|".join(
    (
        r"cancell?ed|fail(ed|ure)|declined|denied|rejected|abandon|wish[\W_]*list",
        *(
            f"({thing}).*({verb})|({verb}).*({thing})"
            for thing, verb in (
                ("checkout", "start(ed|[^e]|$)|begin|began|initiat|step|view"),
                ("cart|basket|product", r"added|add[\W_]*to|remove|view|update|click|share"),
                ("order", "update"),
                ("payment|shipping", "info"),
                ("refund", "request"),
            )
        ),
    )
)
_REFUND = r"(?i)refund(ed)?($|[^a-z]|(?-i:[A-Z][a-z]))"
_ORDERS = ("ordercompleted", "completedorder", "orderrefunded", "refundedorder")


def amount(events: pl.Series, revenue: pl.Series, total: pl.Series, decimal: str) -> pl.Series:
    """An event's `revenue`, or else an order's `total`. A refund is negative however it was written."""
    events = only(events, revenue.is_not_null() | total.is_not_null())
    is_paid = events.is_not_null() & ~_is_unpaid(events)
    amounts = read_numbers(first_of(only(revenue, is_paid), only(total, is_one_of(events, _ORDERS))), decimal)
    return _signed(amounts, events)


def on_events(amounts: pl.Series, events: pl.Series, names: list[str]) -> pl.Series:
    """The amounts of the events in `source.revenue_events`."""
    return _signed(only(amounts, events.str.to_lowercase().is_in([name.lower() for name in names])), events)


def _is_unpaid(events: pl.Series) -> pl.Series:
    return matches(events, _UNPAID) & ~matches(events, "(?i)purchased|recovered|refunded")


def is_refund(events: pl.Series) -> pl.Series:
    """Whether money went back, which it has not for a refund that was only requested, or denied."""
    return matches(events, _REFUND) & ~_is_unpaid(events)


def _signed(amounts: pl.Series, events: pl.Series) -> pl.Series:
    return amounts.zip_with(~is_refund(events), -amounts.abs())


def details(*prefixes: str) -> dict[str, Rule]:
    """The rules for `currency` and `order_id`, from the keys of these names after each prefix."""
    orders = (start + name for name in ("order_id", "transaction_id") for start in prefixes)
    return {
        "currency": shared(column(*(f"{start}currency" for start in prefixes))),
        "order_id": shared(column(*orders)),
    }

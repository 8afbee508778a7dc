"""Hits in the product's own schema, nested or with dotted names."""

from usage_platform.core.hit import FIELDS
from usage_platform.sources.formats import campaigns
from usage_platform.sources.formats.format import SHARED_FIELDS, Format, column, shared

_CAMPAIGN = ("source", "medium", "name", "click_id")

FORMAT = Format(
    rules={
        **{
            name: column(*dict.fromkeys((name, name.removesuffix(".raw"))))
            for name in FIELDS
            if name not in (*SHARED_FIELDS, "original_revenue")
        },
        # No `order_id`: in a table of order lines, two lines of one order may well have one amount.
        "is_passive": shared(column("is_passive")),
        "sequence": shared(column("sequence")),
        "currency": shared(column("currency", "currency_code", "properties.currency")),
        **campaigns.tags("", "properties.", **{part: (f"campaign.{part}",) for part in _CAMPAIGN}),
    },
    keeps_all_columns=True,
)

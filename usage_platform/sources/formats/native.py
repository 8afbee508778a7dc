"""Hits in the product's own schema, nested or with dotted names."""

from usage_platform.core.hit import FIELDS
from usage_platform.sources.formats.format import Format, column

FORMAT = Format(
    rules={name: column(*dict.fromkeys((name, name.removesuffix(".raw")))) for name in FIELDS},
    keeps_all_columns=True,
)

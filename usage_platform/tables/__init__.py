"""The catalog, and a module per table. These names are all that a table of your own needs."""

from usage_platform.tables.table import ALL_DAYS, Day, Table, optional, required

__all__ = ["ALL_DAYS", "Day", "Table", "optional", "required"]

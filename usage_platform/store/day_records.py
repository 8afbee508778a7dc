"""What the state records of each built day."""

from typing import Any

from pydantic import BaseModel, model_validator

from usage_platform.core.names import dimension_column


class DayRecord(BaseModel):
    run_id: str
    # Rows by delivery.
    inputs: dict[str, int]
    # By table: `<rules>-<settings>`, as the catalog gave it when the table's day was built.
    fingerprints: dict[str, str]
    source_settings: list[str]
    # The fingerprint of each usage condition, by name.
    usage: dict[str, str]
    # The entries of `clients.dimensions`: a hit field, or `<name>=<fingerprint>`.
    dimensions: list[str] = []
    # The SQL type of each metric and dimension in its files, by `sessions.<name>` or `clients.<name>`.
    column_types: dict[str, str] = {}
    # The `ids.*` and `properties.*` that its hits are the first to have. None where that was not recorded.
    new_fields: list[str] | None = None
    # Rows by table. It lacks the tables that did not exist when it was built.
    rows: dict[str, int]
    # Hits trashed or left out of sessions by reason, and the day's active users.
    counts: dict[str, int]
    is_stale: bool = False

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, given: Any) -> Any:
        return from_format_1(given) if "settings" in given else given

    @property
    def totals(self) -> dict[str, int]:
        """What the tables' balances and figures are made of."""
        return self.rows | self.counts | {"delivered": sum(self.inputs.values())}


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one fingerprint of the settings for all tables, and every table was at version 1."""
    fingerprints = dict.fromkeys(record["rows"], f"1-{record['settings']}")
    columns = map(dimension_column, record.get("dimensions", ()))
    types = {f"{section}.{name}": "STRING" for name in columns for section in ("sessions", "clients")}
    kept = {key: value for key, value in record.items() if key != "settings"}
    return kept | {"fingerprints": fingerprints, "column_types": types}

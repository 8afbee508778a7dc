"""What the state records of each built day."""

from pydantic import BaseModel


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
    # By table, where the store seals its files. Format 1 recorded none.
    seals: dict[str, str] = {}
    is_stale: bool = False

    @property
    def totals(self) -> dict[str, int]:
        """What the tables' balances and figures are made of."""
        return self.rows | self.counts | {"delivered": sum(self.inputs.values())}

"""What the state records of each built day."""

from datetime import date

from pydantic import BaseModel

# Stands for all the deliveries of an expired day.
EXPIRED = "expired"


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
    # The first day that was not stray when it was built. None where that was not recorded.
    first_real_day: date | None = None
    # The fingerprint of the day's exchange rates, if it had any.
    rates: str | None = None
    # Rows by table. It lacks the tables that did not exist when it was built, and those that have expired.
    rows: dict[str, int]
    # Hits trashed or left out of sessions by reason, amounts by currency, and the day's users.
    counts: dict[str, int]
    # By table, where the store seals its files. Format 1 recorded none.
    seals: dict[str, str] = {}
    # Its tables cannot be built on, or corrected.
    is_stale: bool = False
    # Some of its rows in the archive have changed in place, which `inputs` may not show.
    is_rewritten: bool = False

    def differs_from(self, inputs: dict[str, int]) -> bool:
        """Whether it was built from other rows than the archive holds, which are `inputs`."""
        return self.is_rewritten or self.inputs != inputs

    def counts_of(self, kind: str) -> dict[str, int]:
        """The counts whose names begin with `kind`, by the rest of their names."""
        return {
            name.removeprefix(kind): count for name, count in self.counts.items() if name.startswith(kind)
        }

    @property
    def totals(self) -> dict[str, int]:
        """What the tables' balances and figures are made of."""
        return self.rows | self.counts | {"delivered": sum(self.inputs.values())}

"""What the state records of each built day."""

from pydantic import BaseModel


class DayRecord(BaseModel):
    run_id: str
    # Rows by delivery.
    inputs: dict[str, int]
    settings: str
    source_settings: list[str]
    # The fingerprint of each usage condition, by name.
    usage: dict[str, str]
    # The hit fields in `clients.dimensions`.
    dimensions: list[str] = []
    # Rows by table.
    rows: dict[str, int]
    # Hits trashed or left out of sessions by reason, and the day's active users.
    counts: dict[str, int]
    is_stale: bool = False

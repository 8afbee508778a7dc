"""Reads the state of every released store format as today's. The next writer stores it so."""

from typing import Any

from usage_platform.core.names import dimension_column

FORMAT_VERSION = 2


def upgrade(state: dict[str, Any]) -> None:
    """Changes a state's JSON in place. No file of the archive or the tables has to change."""
    if state["format_version"] == 1:
        _from_format_1(state)


def _from_format_1(state: dict[str, Any]) -> None:
    sizes = {seen["delivery"]: seen["size"] for seen in state["files"].values()}
    state["folder_owners"] = {delivery["folder"]: key for key, delivery in state["deliveries"].items()}
    for key, delivery in state["deliveries"].items():
        folder = delivery.pop("folder")
        delivery["parts"] = {
            part: {"folder": folder, "rows": rows} for part, rows in delivery.pop("rows").items()
        }
        delivery["size"] = sizes.get(key)
    for record in state["days"].values():
        # One fingerprint of the settings stood for all tables, and every table was at version 1.
        record["fingerprints"] = dict.fromkeys(record["rows"], f"1-{record.pop('settings')}")
        columns = map(dimension_column, record.get("dimensions", ()))
        record["column_types"] = {
            f"{kind}.{name}": "STRING" for name in columns for kind in ("sessions", "clients")
        }
    state["format_version"] = 2

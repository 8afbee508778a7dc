"""The limits on a delivery. Each lies far above real data and keeps time and memory bounded."""

MB = 1 << 20

LINE_BYTES = 4 * MB
NESTING = 64
COLUMNS = 2_000
DAYS = 20_000
JSON_DOCUMENT_BYTES = 200 * MB

# A compressed file may grow to this many times its size, or to the floor if that is more.
EXPANSION = 200
EXPANSION_FLOOR_BYTES = 256 * MB


class Refusal(Exception):
    """Why a delivery cannot be read. The entry points add its name and raise an `InputError`."""


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise Refusal(
            f"it has over {COLUMNS:,} columns, nested keys included, which is the limit. Export fewer."
        )


def check_columns_early(estimate: int) -> None:
    """Before the cells take any memory. An estimate may count a column twice, so the exact check follows."""
    check_columns(estimate // 2)


def check_expansion(unpacked_bytes: int, packed_bytes: int) -> None:
    if unpacked_bytes > max(EXPANSION * packed_bytes, EXPANSION_FLOOR_BYTES):
        raise Refusal(
            f"it unpacks to over {EXPANSION} times its size, which is the limit. "
            "If it is sound, unpack it yourself."
        )


def check_nesting(depth: int, place: str) -> None:
    if depth > NESTING:
        raise too_deep(place)


def too_deep(place: str) -> Refusal:
    return Refusal(f"{place} is nested more than {NESTING} levels deep, which is the limit. Flatten it.")


def line_too_long(place: str) -> Refusal:
    return Refusal(
        f"{place} is longer than {LINE_BYTES // MB} MB, which is the limit. Write one hit per line, "
        "and close every quote."
    )

"""Finds which rows of one set of hits recur in another, one to one."""

import polars as pl

from usage_platform import sources
from usage_platform.core import rare
from usage_platform.core.hit import FIELDS, with_fields
from usage_platform.sources.reading import ROW
from usage_platform.store.pieces import Piece

# Rows recur by the first of these that they share. A `hit_id` alone is not enough: it may be a row number
# that every export starts anew.
_LIKENESSES = (
    ("content",),
    ("hit_id", "client_id", "tstamp"),
    ("hit_id", "client_id"),
    ("hit_id", "tstamp"),
    ("client_id", "tstamp", "event"),
    ("client_id", "tstamp"),
)


def keys_of_hits(hits: pl.DataFrame) -> pl.DataFrame:
    """The few bytes of each hit by which it is matched. The hashes hold only within this process."""
    # The tables hold `revenue` converted.
    hits = with_fields(hits, FIELDS).with_columns(
        revenue=pl.coalesce("original_revenue", "revenue"), is_passive=None, original_revenue=None
    )
    return hits.select(
        "tstamp",
        *(
            pl.when(pl.col(name).is_not_null()).then(pl.col(name).hash()).alias(name)
            for name in ("hit_id", "client_id", "event")
        ),
        content=rare.hash_contents(hits, FIELDS),
    )


def keys_of_piece(piece: Piece, secret: bytes) -> pl.DataFrame:
    """`keys_of_hits`, and each row's number. A row without a time is known by its text."""
    rows = piece.read_numbered()
    keys = keys_of_hits(piece.hits(secret, rows)).with_columns(rows[ROW].cast(pl.Int64))
    if keys["tstamp"].has_nulls():
        text = sources.explain(rows, piece.reading)["text"].hash()
        keys = keys.with_columns(content=pl.when(pl.col("tstamp").is_null()).then(text).otherwise("content"))
    return keys


def recurring(old: pl.DataFrame, new: pl.DataFrame, *, only_equal: bool = False) -> pl.Series:
    """For each row of the `old` keys, whether a row of the `new` ones repeats it."""
    is_matched = pl.repeat(False, old.height, eager=True)
    old, new = old.with_row_index("place"), new.with_row_index("place")
    for likeness in _LIKENESSES[:1] if only_equal else _LIKENESSES:
        pairs = _numbered(old, new, likeness).join(_numbered(new, old, likeness), on=[*likeness, "nth"])
        is_matched.scatter(pairs["place"], True)
        old = old.join(pairs, on="place", how="anti", maintain_order="left")
        new = new.join(pairs, left_on="place", right_on="place_right", how="anti", maintain_order="left")
    return is_matched


def _numbered(keys: pl.DataFrame, others: pl.DataFrame, likeness: tuple[str, ...]) -> pl.DataFrame:
    """The rows that have their like among the others, numbered within each set of like rows."""
    alike = keys.select("place", *likeness).join(others, on=likeness, how="semi", maintain_order="left")
    return alike.with_columns(nth=pl.int_range(pl.len()).over(likeness))

"""Searches the archive's text for a few ids, which is far quicker than reading every row as a hit."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from usage_platform.core.hit import with_fields
from usage_platform.deliveries.mentions import Mentions
from usage_platform.deliveries.rewriting import all_pieces
from usage_platform.sources.reading import UNDATED
from usage_platform.store import Store
from usage_platform.store.pieces import Piece
from usage_platform.store.state import State

# Each holds a piece in memory.
_THREADS = 2


class ArchiveSearch:
    """Gathers the distinct `fields` of every hit that may hold one of the values searched for so far."""

    def __init__(self, store: Store, state: State, fields: Collection[str]) -> None:
        self._key, self._fields = state.key, list(fields)
        self._pieces = [piece for _, piece in archived_pieces(store, state)]
        self.searched: set[str] = set()
        # With the `address` of an access log's hit.
        self.links = pl.DataFrame(schema=dict.fromkeys([*fields, "address"], pl.String))
        # The files in which none of the values can stand. A broken line is also known by its address.
        self.clean = {piece.file for part, piece in archived_pieces(store, state) if part != UNDATED}

    def add(self, values: Collection[str]) -> None:
        mentions = Mentions(values)
        # A log's client is a hash that stands in no line, so the first search reads logs whole.
        pieces = [piece for piece in self._pieces if not (self.searched and _is_log(piece))]
        with ThreadPoolExecutor(_THREADS) as threads:
            found = list(threads.map(lambda piece: self._search(piece, mentions), pieces))
        self.clean -= {piece.file for piece, links in zip(pieces, found, strict=True) if links is not None}
        self.links = pl.concat([self.links, *(links for links in found if links is not None)]).unique()
        self.searched.update(values)

    def _search(self, piece: Piece, mentions: Mentions) -> pl.DataFrame | None:
        rows = piece.read_numbered()
        if not _is_log(piece):
            rows = rows.filter(mentions.may_be_in(rows))
            if rows.is_empty():
                return self.links.clear() if mentions.in_text(repr(rows.schema)) else None
        address = pl.col("ip_address.raw") if _is_log(piece) else pl.lit(None, pl.String)
        hits = with_fields(piece.hits(self._key, rows), self._fields)
        # A copy of the text, which would otherwise keep the whole piece in memory.
        return hits.select(*self._fields, address=address).unique().with_columns(pl.all() + "")


def archived_pieces(store: Store, state: State, skipped: Collection[str] = ()) -> Iterator[tuple[str, Piece]]:
    """Every piece with its part's name, but for those of the `skipped` files."""
    for key, delivery in state.deliveries.items():
        for part in delivery.parts:
            yield from (
                (part, each) for each in all_pieces(store, key, delivery, part) if each.file not in skipped
            )


def _is_log(piece: Piece) -> bool:
    return bool(piece.reading["format"] == "access_log")

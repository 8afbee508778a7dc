"""Tells which delivered rows are forgotten people's. The store knows those people only by keyed hashes."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import polars as pl

from usage_platform import sources
from usage_platform.core.hit import FIELDS, is_placeholder, with_fields
from usage_platform.deliveries.mentions import Mentions, folded, is_telling, words_in
from usage_platform.sources.reading import ROW
from usage_platform.store.manifest import Manifest
from usage_platform.store.pieces import Piece

USER_ID, PREVIOUS_ID, EMAIL = "ids.user_id", "ids.previous_id", "ids.email"
# Tombstones beside those of a hit's ids: a client that others use too, one of the person's anonymous hits on
# it, and the address of an access log's visitor, by which a broken line is known.
SHARED_CLIENT, INSTANT, ADDRESS = "shared_client", "instant", "address"
INSTANT_OF_HIT = pl.concat_str("client_id", pl.col("tstamp").to_physical(), separator="@")
# Text that only happens to equal an id is left alone where blanking it would change one of these.
_GUARDED = ("tstamp", "revenue", "active_seconds", "client_id", USER_ID)
_NUMBER_MEMBER = re.compile(r'"([^"]*)"\s*:\s*"?-?[0-9.]+"?(?=\s*[,}])')
_KEY_OF_AN_ID = re.compile(r"(?i)id|user|client")


def tombstone(state: Manifest, field: str, value: str) -> str:
    """Stands for a field's value without giving it away."""
    return f"{field} {_digest(value, state.key)}"


@dataclass(frozen=True)
class Verdict:
    """What becomes of a piece's rows."""

    is_erased: pl.Series
    # Other people's rows that held a forgotten id, without it.
    blanked: pl.DataFrame
    # The ids that stand in the names of columns.
    names: Mentions | None

    @property
    def changes_rows(self) -> bool:
        return self.is_erased.any() or self.blanked.height > 0 or self.names is not None

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        """What is left of the piece's numbered rows, in their order."""
        if self.blanked.height:
            places = pl.int_range(rows.height, rows.height + self.blanked.height, eager=True)
            order = rows[ROW].replace_strict(self.blanked[ROW], places, default=pl.int_range(pl.len()))
            rows = pl.concat([rows, self.blanked])[order]
        rows = rows.filter(~self.is_erased)
        return self.names.blank_names(rows) if self.names else rows


class Tombstones:
    """Judges rows by a store's tombstones; with `values`, only by those that stand for one of these."""

    def __init__(
        self, state: Manifest, values: Collection[str] | None = None, clean: Collection[str] = ()
    ) -> None:
        self._state, self._values = state, values
        # The archive's files that need no judging.
        self.clean = clean
        self._digests, self._yielding = _by_field(state.forgotten), _by_field(state.forgotten_with_login)
        self._fields = [field for field in self._digests if field == "client_id" or field.startswith("ids.")]
        self._ids = {digest for field in self._fields for digest in self._digests[field]}

    def judge(self, piece: Piece, rows: pl.DataFrame, *, is_undated: bool) -> Verdict:
        """`rows` are the piece's, numbered."""
        hits = with_fields(piece.hits(self._state.key, rows), [*self._fields, USER_ID, PREVIOUS_ID])
        is_erased = self.are_forgotten(hits)
        if is_undated:
            is_erased |= self._are_broken_and_theirs(piece, rows, hits)
        words = words_in(rows.filter(~is_erased), only_telling=True)
        values = [*filter(is_telling, self._among(words, self._ids))]
        mentions = Mentions(values)
        is_mentioned = mentions.in_rows(rows) & ~is_erased
        blanked = self._blank(piece, rows.filter(is_mentioned), hits.filter(is_mentioned), mentions)
        names = [value for value in values if self._is_spare_name(value, piece, rows, hits)]
        return Verdict(is_erased, blanked, Mentions(names) if names else None)

    def are_forgotten(self, hits: pl.DataFrame) -> pl.Series:
        """Whether each hit is a forgotten person's."""
        hits = with_fields(hits, [*self._fields, USER_ID, PREVIOUS_ID])
        is_theirs = self._has(hits[USER_ID], self._digests[USER_ID])
        is_theirs |= self._has(hits[PREVIOUS_ID], self._digests[USER_ID])
        columns = [hits[field] for field in self._fields if field != USER_ID]
        columns += [hits.select(folded(pl.col(EMAIL))).to_series()] if EMAIL in self._fields else []
        for values in columns:
            if (has_id := self._has(values, self._digests[values.name])).any():
                yields = self._has(values.set(~has_id, None), self._yielding[values.name]) & _have_login(hits)
                is_theirs |= has_id & ~yields
        on_shared = self._has(hits["client_id"], self._digests[SHARED_CLIENT]).arg_true()
        on_shared = on_shared.filter(~_have_login(hits.select(USER_ID)[on_shared]))
        instants = hits.select("client_id", "tstamp")[on_shared].select(INSTANT_OF_HIT).to_series()
        is_erased = [_digest(each or "", self._state.key) in self._digests[INSTANT] for each in instants]
        return is_theirs.rechunk().scatter(on_shared.filter(pl.Series(is_erased, dtype=pl.Boolean)), True)

    def _are_broken_and_theirs(self, piece: Piece, rows: pl.DataFrame, hits: pl.DataFrame) -> pl.Series:
        """Whether each row names nobody and holds an id anywhere. A count or a price is no id."""
        is_ownerless = hits["client_id"].is_null() & ~_have_login(hits)
        words = words_in(rows.filter(is_ownerless), only_telling=False)
        mentions = Mentions(self._among(words, self._ids | self._digests[ADDRESS]))
        found = is_ownerless & mentions.in_rows(rows)
        mapped = " ".join(theirs for ours, theirs in piece.reading["columns"].items() if "id" in ours).lower()

        def unless_a_measure(member: re.Match[str]) -> str:
            is_id = _KEY_OF_AN_ID.search(member[1]) or member[1].lower() in mapped
            return member[0] if is_id or re.search(r"[0-9]{8}", member[0]) else member[1]

        texts = sources.explain(rows.filter(found), piece.reading)["text"] if found.any() else ()
        is_chance = [
            mentions.in_text(text) and not mentions.in_text(_NUMBER_MEMBER.sub(unless_a_measure, text))
            for text in texts
        ]
        return found.rechunk().scatter(found.arg_true().filter(pl.Series(is_chance, dtype=pl.Boolean)), False)

    def _is_spare_name(self, value: str, piece: Piece, rows: pl.DataFrame, hits: pl.DataFrame) -> bool:
        """Whether an id stands in the name of a column, and no field of the hits is read by that name."""
        if not (mentions := Mentions([value])).in_text(repr(rows.schema)):
            return False
        fields = sorted({*FIELDS, USER_ID, *self._fields})
        after = with_fields(piece.hits(self._state.key, mentions.blank_names(rows)), fields)
        return after.select(fields).equals(hits.select(fields))

    def _blank(
        self, piece: Piece, rows: pl.DataFrame, hits: pl.DataFrame, mentions: Mentions
    ) -> pl.DataFrame:
        """Those of the rows that stay the same hits without the ids."""
        kept = [rows.clear()]
        # Someone who uses a client that a forgotten id names still needs a client.
        clients = hits["client_id"].set(~self._has(hits["client_id"], self._ids), None)
        for client in clients.unique():
            stand_ins = {client: f"forgotten-{self._state.pseudonym(client)}"} if client else {}
            chosen = clients.eq_missing(client)
            blanked = mentions.blank_values(rows.filter(chosen), stand_ins)
            guarded = [name for name in _GUARDED if not (client and name == "client_id")]
            after = with_fields(piece.hits(self._state.key, blanked), guarded)
            is_same = pl.all_horizontal(after[name].eq_missing(hits[name].filter(chosen)) for name in guarded)
            kept.append(blanked.filter(is_same))
        return pl.concat(kept)

    def _has(self, values: pl.Series, digests: Collection[str]) -> pl.Series:
        def distinct() -> Iterable[str]:
            yield from values.drop_nulls().unique().to_list()

        found = pl.Series(self._among(distinct(), digests), dtype=pl.String)
        return values.is_in(found.implode()).fill_null(False)

    def _among(self, candidates: Iterable[str], digests: Collection[str]) -> list[str]:
        """The values that have one of the digests. Known values spare the hashing of all candidates."""
        key = self._state.key
        return [
            value
            for value in (() if not digests else candidates if self._values is None else self._values)
            if _digest(value, key) in digests
            or ("\\" in value and _digest(_unescaped(value), key) in digests)
        ]


def _have_login(hits: pl.DataFrame) -> pl.Series:
    return hits.select(~is_placeholder(pl.col(USER_ID))).to_series()


def _by_field(tombstones: Iterable[str]) -> dict[str, set[str]]:
    digests: dict[str, set[str]] = defaultdict(set)
    for entry in tombstones:
        field, digest = entry.split(" ")
        digests[field].add(digest)
    return digests


def _unescaped(value: str) -> str:
    """How release 0.1.0 read an id in a JSON list. Its tombstones are hashes, so they cannot be migrated."""
    try:
        text: str = json.loads('"' + value.replace('"', '\\"') + '"', strict=False)
        return text.encode().decode()  # half a character fails here
    except ValueError:
        return value


def _digest(value: str, key: bytes) -> str:
    return hashlib.blake2b(value.encode(), key=key, digest_size=16).hexdigest()

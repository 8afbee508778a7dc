"""Holds the properties that few hits have as pairs in the one column `RARE`, until they are written.

Which ones are rare depends on the hits that happen to share a frame, so nothing may depend on it. A property
can even have a column and pairs: a hit's value is in either, or in both alike.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import polars as pl

from usage_platform.core import sparse
from usage_platform.core.hit import IS_COPY, RARE, is_open_field
from usage_platform.core.sparse import Sparse, Values

# A property is rare if less than one hit in so many has it.
ONE_IN = 4
# Up to so many rare ones cost less as columns.
FEW = 16
_KEY = pl.Categorical(pl.Categories("properties"))


def is_rare(filled: int, rows: int) -> bool:
    return filled * ONE_IN < rows


def as_columns(fields: Mapping[str, Values], height: int) -> dict[str, pl.Series]:
    """The columns of hits with these fields: `RARE` for the rare properties, if those are many."""
    names = _many_rare({name: values.count() for name, values in fields.items()}, height)
    columns = {name: sparse.as_column(values) for name, values in fields.items() if name not in names}
    return columns | ({RARE: _pairs({name: fields[name] for name in names}, height)} if names else {})


def concat(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Hits below each other, without a column for each property that is rare among all of them."""
    counts = Counter[str]()
    for frame in frames:
        counts.update({name: frame[name].count() for name in frame.columns if _is_property(name)})
    names = _many_rare(counts, sum(map(len, frames)))
    return pl.concat([_packed(frame, names.intersection(frame.columns)) for frame in frames], how="diagonal")


def spread(hits: pl.DataFrame, fields: Collection[str] = (), *, as_enums: bool = False) -> pl.DataFrame:
    """With a column for each property in place of `RARE`, and for each among `fields` that these hits lack.

    It takes 16 bytes for each hit and property, or `as_enums` one or two.
    """
    if RARE not in hits:
        return hits
    to_column = _as_enum if as_enums else sparse.as_column
    empty = Sparse(pl.Series(dtype=pl.UInt32), pl.Series(dtype=pl.String), hits.height)
    found = dict.fromkeys(filter(_is_property, fields), empty) | _properties(hits)
    columns = hits.to_dict() | {name: to_column(values) for name, values in found.items()}
    in_place_of_pairs = dict.fromkeys(sorted(name for name in found if name in fields or name not in hits))
    others = [name for name in hits.columns if name not in in_place_of_pairs]
    place = others.index(RARE)
    return pl.DataFrame({n: columns[n] for n in (*others[:place], *in_place_of_pairs, *others[place + 1 :])})


def filled_fields(hits: pl.DataFrame) -> set[str]:
    """The `ids.*` and `properties.*` that any of the hits has."""
    names = {name for name in hits.columns if is_open_field(name) and name != RARE and hits[name].count()}
    return names.union(sparse.from_lists(hits[RARE])["key"].unique()) if RARE in hits else names


def comparable(hits: pl.DataFrame) -> pl.DataFrame:
    """With `RARE` alone in place of all properties, so that hits sort and match as by a column for each."""
    if RARE not in hits:
        return hits
    properties, cells, last = _properties(hits), [], 0
    properties |= {IS_COPY: hits[IS_COPY]} if IS_COPY in hits else {}
    for name in sorted(properties):
        filled = sparse.as_sparse(properties[name])
        cells.append(pl.DataFrame({"row": filled.rows, "rank": filled.values.rank("dense") + last}))
        last += filled.count()
    # Nulls sort last, and so must the end of a list.
    ends = pl.select(row=pl.int_range(hits.height, dtype=pl.UInt32), rank=pl.lit(last + 1, pl.UInt32))
    ranks = pl.concat([*cells, ends]).group_by("row").agg("rank").sort("row")["rank"]
    return hits.drop(properties.keys() & set(hits.columns)).with_columns(ranks.alias(RARE))


def hash_contents(hits: pl.DataFrame, fields: Iterable[str]) -> pl.Series:
    """A hash of each hit's values of these fields and of all open ones. Empty columns do not change it."""
    columns: dict[str, Values] = {
        name: hits[name] for name in (*fields, *filter(is_open_field, hits.columns))
    }
    columns.pop(RARE, None)
    content = pl.zeros(hits.height, pl.UInt64, eager=True).to_numpy(writable=True)
    for name, values in (columns | _properties(hits)).items():
        filled = sparse.as_sparse(values)
        content[filled.rows.to_numpy()] ^= filled.values.hash(zlib.crc32(name.encode())).to_numpy()
    return pl.Series(content)


def cells_per_hit(hits: pl.DataFrame) -> float:
    """How many columns or pairs a hit's properties take."""
    pairs = int(hits[RARE].list.len().sum()) if RARE in hits else 0
    return sum(map(_is_property, hits.columns)) + pairs / max(hits.height, 1)


def _is_property(name: str) -> bool:
    return name.startswith("properties.") and name not in (RARE, IS_COPY)


def _many_rare(counts: Mapping[str, int], rows: int) -> set[str]:
    names = {name for name, count in counts.items() if _is_property(name) and is_rare(count, rows)}
    return names if len(names) > FEW else set()


def _pairs(properties: Mapping[str, Values], height: int) -> pl.Series:
    return sparse.as_lists(sparse.cells_of(properties, _KEY), height)


def _packed(hits: pl.DataFrame, names: set[str]) -> pl.DataFrame:
    if not names:
        return hits
    moved = _properties(hits.select(names | {RARE}.intersection(hits.columns)))
    return hits.drop(names).with_columns(_pairs(moved, hits.height).alias(RARE))


def _properties(hits: pl.DataFrame) -> dict[str, Values]:
    found: dict[str, Values] = {each.name: each for each in hits if _is_property(each.name)}
    if RARE in hits:
        for name, values in sparse.by_key(sparse.from_lists(hits[RARE]), hits.height).items():
            found[name] = sparse.either(found[name], values) if name in found else values
    return found


def _as_enum(values: Values) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    # Polars would start a query for each column, which waits for the cores that write another file.
    kinds = pl.Enum(pl.Series(values.values.to_arrow(compat_level=pl.CompatLevel.newest()).unique()))
    return sparse.as_column(Sparse(values.rows, values.values.cast(kinds), values.height))

"""Amounts as people write them: 1234.5, "1.234,50", "$1,234.50", "(12.50)"."""

import polars as pl

from usage_platform.sources.values.currencies import CODES
from usage_platform.sources.values.series import as_text, first_of, only

LARGEST = 1e15

_NO_VALUE = [
    "",
    "-",
    "--",
    "\u2013",
    "\u2014",
    "nan",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "null",
    "none",
    "nil",
    "undefined",
    "\\n",
]
_CURRENCY = r"\p{Sc}|" + "|".join(CODES).lower()
_GROUP_MARK = {".": ",", ",": "."}


def read_numbers(values: pl.Series, decimal: str) -> pl.Series:
    """Null where there is no value and infinite where it is unreadable. `decimal` decides only `1,234`."""
    if values.dtype == pl.Duration:
        return values.dt.total_microseconds() / 1e6
    if values.dtype.is_numeric() and values.dtype != pl.Float32:
        numbers = values.cast(pl.Float64)
        return numbers.fill_nan(None) if numbers.is_nan().any() else numbers
    values = as_text(values)
    numbers = values.cast(pl.Float64, strict=False)
    if decimal == "." and numbers.null_count() == values.null_count():
        return numbers.fill_nan(None)
    written = values.drop_nulls().unique()
    bare = _bare(written)
    read = first_of(_with_mark(bare, decimal), _with_mark(bare, _GROUP_MARK[decimal])).fill_null(float("inf"))
    return values.replace_strict(
        written, only(read, ~bare.is_in(_NO_VALUE)), default=None, return_dtype=pl.Float64
    )


def decimal_clues(values: pl.Series) -> tuple[set[str], dict[str, str]]:
    """The decimal marks that some value proves, and for each mark a value that it leaves open."""
    if values.dtype != pl.String or values.null_count() == values.len():
        return set(), {}
    written = values.drop_nulls().unique()
    is_plain = written.str.contains(r"^-?[0-9]*\.([0-9]{1,2}|[0-9]{4,})$")
    proven = {"."} if is_plain.any() else set()
    written = written.filter(~is_plain & written.str.contains("[.,]"))
    if written.is_empty():
        return proven, {}
    bare = _bare(written)
    dot, comma = _with_mark(bare, ".").is_not_null(), _with_mark(bare, ",").is_not_null()
    proven |= {mark for mark, fits in ((".", dot & ~comma), (",", comma & ~dot)) if fits.any()}
    doubtful = written.filter(dot & comma).sort()
    return proven, {
        mark: value for mark in ".," for value in doubtful.filter(doubtful.str.contains(f"[{mark}]"))[:1]
    }


def _bare(values: pl.Series) -> pl.Series:
    """Without currency, spaces and apostrophes, and with the sign in front."""
    return (
        values.to_frame()
        .select(
            pl.first()
            .str.normalize("NFKC")
            .str.to_lowercase()
            .str.replace_all(rf"{_CURRENCY}|^\s+|\s+$", "")
            .str.replace_all(r"[\s'\u2019]([0-9]{3})", "${1}")
            .str.strip_chars()
            .str.replace(r"^(?:[\u2212-]\s*([0-9.,].*)|\(\s*(.+?)\s*\)|([0-9].*)-)$", "-${1}${2}${3}")
        )
        .to_series()
    )


def _with_mark(values: pl.Series, decimal: str) -> pl.Series:
    group = _GROUP_MARK[decimal]
    whole = f"[1-9][0-9]{{0,2}}([{group}][0-9]{{2,3}})*[{group}][0-9]{{3}}|[0-9]*"
    fits = pl.first().str.contains(f"^[+-]?({whole})([{decimal}][0-9]*)?(e[+-]?[0-9]+)?$")
    plain = pl.first().str.replace_all(group, "", literal=True).str.replace(",", ".", literal=True)
    return values.to_frame().select(pl.when(fits).then(plain.cast(pl.Float64, strict=False))).to_series()

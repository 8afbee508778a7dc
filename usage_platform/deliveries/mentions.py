"""Finds ids wherever they stand in delivered rows: in a URL, in JSON, as a key. And blanks them."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import polars as pl

from usage_platform.sources.reading import ROW
from usage_platform.sources.values.series import as_text, plain

# A short number or a plain word stands in other people's hits by chance.
_LEAST_DIGITS, _LEAST_LETTERS, _LEAST_MIXED = 8, 10, 5
# So long an id is no chance part of a longer word, and no other id differs from it only in case.
_LONG = 16
_ESCAPE = r"\\u[0-9A-Fa-f]{4}"
_WORDS = (rf"(?:[\w.@%+|~-]|{_ESCAPE})+", r"[^\s,;\"'{}\[\]\\<>]+")
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Such a cell holds no word but itself.
_ONE_WORD = rf"^(?:[0-9a-z]{{1,255}}|{_UUID})$"
# What `Mentions` finds within such a word: a shorter one, a long id, a UUID, and Google's client id.
_WITHIN_WORDS = (
    r"\w[\w.@+-]*\w",
    rf"[\w-]{{{_LONG},}}",
    rf"[^\W_]{{{_LONG},}}",
    f"(?i){_UUID}",
    r"[0-9]{5,}\.[0-9]{10}\b",
)
_ESCAPE_BEFORE = rf"(?<=%[0-9A-Fa-f]{{2}})|(?<=%25[0-9A-Fa-f]{{2}})|(?<=\\[nrt])|(?<={_ESCAPE})"


def is_telling(value: str) -> bool:
    """Whether an id can be told from other text."""
    return len(value) >= (
        _LEAST_DIGITS if value.isdigit() else _LEAST_LETTERS if value.isalpha() else _LEAST_MIXED
    )


def folded(email: pl.Expr) -> pl.Expr:
    """An email address in lower case, since people type it in any. A hash of one stays as it is."""
    return pl.when(email.str.contains("@", literal=True)).then(email.str.to_lowercase()).otherwise(email)


def words_in(rows: pl.DataFrame, *, only_telling: bool) -> Iterator[str]:
    """Every distinct cell, name and word that could be an id, for when only the ids' hashes are known."""

    def distinct(*words: pl.Series) -> pl.Series:
        found = pl.concat(words)
        return found.filter(found.str.len_bytes() >= _LEAST_MIXED * only_telling).unique()

    for texts in (pl.Series([repr(rows.schema), *rows.columns]), *_texts(rows, has_numbers=True)):
        cells = texts.drop_nulls().unique()
        is_one_word = cells.str.contains(_ONE_WORD)
        yield from distinct(cells.filter(is_one_word)).to_list()
        cells = cells.filter(~is_one_word)
        mixed = cells.filter(cells.str.contains(r"[^\w@-]")).str.replace_all(r"\\[nrt]", " ")
        words = distinct(cells.filter(cells.str.len_bytes() < 256), *_extracted(mixed, _WORDS))
        encoded = words.filter(words.str.contains(f"%|{_ESCAPE}"))
        words = pl.concat([words, pl.Series([*map(_decoded, encoded)], dtype=pl.String)])
        words = distinct(words, *_extracted(words.filter(words.str.contains(r"[\W_]")), _WITHIN_WORDS))
        caseless = words.filter(words.str.contains("@") | (words.str.len_chars() >= _LONG))
        yield from distinct(words, caseless.str.to_lowercase()).to_list()


def _extracted(texts: pl.Series, patterns: Iterable[str]) -> Iterator[pl.Series]:
    return (texts.str.extract_all(pattern).explode().drop_nulls() for pattern in patterns)


def _decoded(word: str) -> str:
    """Without JSON's escapes, and without percent-encoding, which a URL within a URL has twice."""
    plain = re.sub(_ESCAPE, lambda escape: chr(int(escape[0][2:], 16)), word)
    return unquote(unquote(plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")))


class Mentions:
    """Some ids in every spelling: as they are, percent-encoded, and escaped for JSON."""

    def __init__(self, values: Collection[str]) -> None:
        self._patterns = {
            value: re.compile(_delimited(value)) for value in sorted(values, key=len, reverse=True)
        }
        self._anywhere = "|".join(map(_spelled, values))
        self._has_numbers = any(re.fullmatch(r"[-+.e\d]+", value) for value in values)

    def may_be_in(self, rows: pl.DataFrame) -> pl.Series:
        """Like `in_rows`, but also true where an id is part of a longer word."""
        found = pl.repeat(False, rows.height, eager=True)
        for texts in _texts(rows, has_numbers=self._has_numbers) if self._patterns else ():
            found |= texts.str.contains(self._anywhere).fill_null(False)
        return found

    def in_rows(self, rows: pl.DataFrame) -> pl.Series:
        """Whether each row's values hold one of the ids."""
        found = pl.repeat(False, rows.height, eager=True)
        for texts in _texts(rows, has_numbers=self._has_numbers) if self._patterns else ():
            places = texts.str.contains(self._anywhere).arg_true()
            found.scatter(places.filter(pl.Series(map(self.in_text, texts[places]), dtype=pl.Boolean)), True)
        return found

    def in_text(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self._patterns.values())

    def blank_values(self, rows: pl.DataFrame, stand_ins: Mapping[str, str]) -> pl.DataFrame:
        """Takes the ids out of a few rows' values, or puts their stand-ins in their place."""

        def blank(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(blank, value))
            if isinstance(value, dict):
                return {blank(key): blank(item) for key, item in value.items()}
            if isinstance(value, str):
                return self._blanked(value, stand_ins)
            if isinstance(value, int | float | bytes) and self.in_text(as_text(pl.Series([value]))[0] or ""):
                return None
            return value

        def blank_leaf(values: pl.Series) -> pl.Series:
            if not self.in_rows(values.to_frame("values")).any():
                return values
            return pl.Series(blank(values.to_list()), dtype=values.dtype, strict=False)

        return _mapped(rows, str, blank_leaf)

    def blank_names(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Takes the ids out of the names of columns and nested fields."""
        stand_ins = dict.fromkeys(self._patterns, "forgotten")
        return _mapped(rows, lambda name: self._blanked(name, stand_ins), lambda values: values)

    def _blanked(self, text: str, stand_ins: Mapping[str, str]) -> str:
        for value, pattern in self._patterns.items():
            if value.isdigit():
                # JSON stays valid without a number only if something takes its place.
                text = re.sub(rf'("\s*:\s*|[\[,]\s*){value}(?=\s*[,\]}}])', r"\1null", text)
            text = pattern.sub(stand_ins.get(value, ""), text)
        return text


def _texts(rows: pl.DataFrame, *, has_numbers: bool) -> Iterator[pl.Series]:
    """As text, each column and nested field that can hold an id."""
    for column in map(plain, rows.drop(ROW, strict=False)):
        if isinstance(column.dtype, pl.Struct):
            yield from _texts(column.struct.unnest(), has_numbers=has_numbers)
        elif column.dtype == pl.String:
            yield column
        elif (has_numbers or not column.dtype.is_numeric()) and not (
            column.dtype.is_temporal() or column.dtype == pl.Boolean
        ):
            yield as_text(column)


def _mapped(
    rows: pl.DataFrame, rename: Callable[[str], str], change: Callable[[pl.Series], pl.Series]
) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for column in rows:
        name = rename(column.name)
        while name in columns or (name != column.name and name in rows.columns):
            name += "_"
        if isinstance(column.dtype, pl.Struct) and column.dtype.fields:
            fields = _mapped(column.struct.unnest(), rename, change).to_struct()
            columns[name] = pl.select(pl.when(column.is_not_null()).then(fields)).to_series()
        else:
            columns[name] = column if name == ROW else change(column)
    return pl.DataFrame(columns)


def _spelled(value: str) -> str:
    """A pattern that both Python and polars take."""

    def spellings(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        percent = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode())
        escapes = {character, f"\\{character}", json.dumps(character)[1:-1], f"\\u{ord(character):04x}"}
        texts = sorted(escapes | ({"+"} if character == " " else set()), key=len, reverse=True)
        return f"(?i:{'|'.join([percent, *map(pl.escape_regex, texts)])})"

    return f"(?{'i' if '@' in value or len(value) >= _LONG else ''}:{''.join(map(spellings, value))})"


def _delimited(value: str) -> str:
    """Matches the id where it is no part of another: ann@x.com is not in jo.ann@x.com, nor 42 in 10:42:07."""
    if len(value) >= _LONG and "@" not in value:
        return rf"(?:(?<![^\W_])|{_ESCAPE_BEFORE}){_spelled(value)}(?![^\W_])"
    joints = "[.+@-]" if is_telling(value) else "[.+@:-]"
    return rf"(?:(?<!\w)(?<!\w{joints})|{_ESCAPE_BEFORE}){_spelled(value)}(?!{joints}?\w)"

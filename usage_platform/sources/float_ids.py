"""Ids that went through a floating-point number on their way here."""

import re

import polars as pl

from usage_platform.sources.columns import Columns, among, holds
from usage_platform.sources.formats.format import Format
from usage_platform.sources.limits import Refusal
from usage_platform.sources.reading import JSON_LINE, RESERVED, SEPARATOR

_SAMPLE_LINES = 200
_WHOLE_FLOAT = r"^-?(?:0|[1-9][0-9]*)[.,]0$"
_ROUNDED = r"-?(?:[0-9][.,][0-9]{1,17}[Ee]\+[0-9]{2}|(?:9|[1-9][0-9]+)[0-9]{15}\.0)"
# Such a number as a key's value in JSON, and never within a string.
_ROUNDED_MEMBER = rf'([^\\\s:,\[{{]"\s*:\s*)({_ROUNDED})(\s*[,}}])'


def may_be_rounded(name: str, dtype: pl.DataType, form: Format) -> bool:
    """Whether a typed column holds floats and may hold ids."""
    return "Float" in repr(dtype) and holds(name, form.id_inputs)


def checked(rows: pl.DataFrame, form: Format) -> dict[str, pl.Series]:
    """The id columns that can show rounding. Refuses if one does, since that merges different ids."""
    if JSON_LINE in rows:
        # A program rounds a whole column, so some lines show it, and searching all would be slow.
        lines = rows[JSON_LINE].gather_every(rows.height // _SAMPLE_LINES + 1)
        lines = lines.filter(lines.str.contains(_ROUNDED_MEMBER))
        rows = lines.str.replace_all(_ROUNDED_MEMBER, '${1}"${2}"${3}').to_frame()
    elif SEPARATOR in rows:
        rows = rows.drop(name for name in rows.columns if Columns.may_hold_json(name))
    else:
        rows = pl.DataFrame(
            [c for c in rows if c.name not in RESERVED and may_be_rounded(c.name, c.dtype, form)]
        )
    if rows.is_empty():
        return {}
    wanted = form.id_inputs
    columns = Columns(rows, among(wanted))
    found = columns.leaves(*(name for name in wanted if name != "ids.*"))
    if "ids.*" in wanted:
        found |= {n: v for n, v in columns.leaves("ids.*").items() if re.match(r"(?i)ids[._ ]", n)}
    for name, values in found.items():
        if values.dtype.is_float():
            numbers, exact_bits = values.fill_nan(None), 53 if values.dtype == pl.Float64 else 24
            if ((numbers.abs() >= 2.0**exact_bits) | (numbers != numbers.floor())).any():
                raise Refusal(
                    f"the ids in column {name!r} are floating-point numbers with a fraction or too many "
                    "digits to be exact, which would merge different ones. Export it again from the "
                    "original ids, with that column as text."
                )
        elif values.dtype == pl.String and values.str.contains(f'^[ "]*{_ROUNDED}[ "]*$').any():
            raise Refusal(
                f"a program or spreadsheet has rounded the ids in column {name!r} to a form like "
                "1.23457E+18, which would merge different ones. Export it again with that column as text."
            )
    return found


def are_whole_floats(cells: pl.Series) -> bool:
    """Whether all are written like `7.0` or `7,0`, as pandas writes integers in a column with gaps."""
    return all(part.str.contains(_WHOLE_FLOAT).all() for part in (cells.head(20), cells))

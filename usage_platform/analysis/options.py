"""The options that analyses share: what to filter by, and what to group by."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from usage_platform.config import Config
from usage_platform.core.errors import UsageError
from usage_platform.core.names import dimension_column, unknown
from usage_platform.sql.conditions import compile_condition
from usage_platform.tables.people import ORIGINS

MEASURES: dict[str, pl.DataType] = {
    "hits": pl.Int64(),
    "sessions_started": pl.Int64(),
    "total_uri_count": pl.Int64(),
    "active_ticks": pl.Int64(),
    "active_hours_sum": pl.Float64(),
    "revenue": pl.Float64(),
}
Names = str | Sequence[str]
# A `sample_id`, the first and last of a range, or text such as `0-9`.
Sample = int | tuple[int, int] | str


class Slicing(NamedTuple):
    keep: pl.Expr
    # By the name that the result shows.
    groups: dict[str, pl.Expr]
    # What a title adds if not all users count.
    restriction: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether all users count, in one group."""
        return not self.groups and self.keep.meta.eq(pl.lit(True))

    @property
    def columns(self) -> set[str]:
        return {name for each in (self.keep, *self.groups.values()) for name in each.meta.root_names()}

    @property
    def keys(self) -> list[str]:
        """The groups' working names, which cannot clash with a column of the result."""
        return [f"#by {name}" for name in self.groups]

    @property
    def keyed(self) -> list[pl.Expr]:
        return [value.alias(key) for key, value in zip(self.keys, self.groups.values(), strict=True)]

    def names(self, result: pl.DataFrame) -> list[str]:
        """What the groups are called beside the result's own columns."""
        return [f"by_{name}" if name in result.columns else name for name in self.groups]

    def named(self, result: pl.DataFrame) -> pl.DataFrame:
        return result.rename(dict(zip(self.keys, self.names(result), strict=True)))


def lasting_columns(config: Config) -> dict[str, pl.DataType]:
    """The columns that describe a user on all its days alike. A dimension keeps its name, if it has one's."""
    columns: dict[str, pl.DataType] = {f"first_{name}": pl.String() for name in ORIGINS}
    columns |= {"first_seen_date": pl.Date(), "sample_id": pl.Int32()}
    return {name: dtype for name, dtype in columns.items() if name not in config.dimensions}


def make_slicing(
    config: Config, by: Names, where: str | None, sample: Sample | None, extra: Collection[str] = ()
) -> Slicing:
    """Over the columns of a `clients_daily` row, the lasting ones, and the `extra` text columns."""
    columns: dict[str, pl.DataType] = dict.fromkeys([*config.dimensions, *extra], pl.String())
    columns |= {f"used_{name}": pl.Boolean() for name in config.clients.usage}
    columns |= MEASURES | lasting_columns(config)
    keep = pl.lit(True) if where is None else condition("where", where, columns, config)
    restriction = "" if where is None else f", where {' '.join(where.split())}"
    if sample is not None:
        first, last = _sample_range(sample)
        keep &= pl.col("sample_id").is_between(first, last)
        restriction += f", in a sample of {last - first + 1}%"
    groups: dict[str, pl.Expr] = {}
    for entry in [by] if isinstance(by, str) else by:
        if re.fullmatch(r"\s*[\w.]*\s*(,\s*[\w.]*\s*)*", entry):
            groups |= {name: pl.col(name) for name in (_group(part, columns) for part in entry.split(","))}
        else:
            groups[entry.strip()] = condition("group", entry, columns, config)
    return Slicing(keep, groups, restriction)


def condition(
    what: str, sql: str, columns: Mapping[str, pl.DataType], config: Config, open_fields: bool = False
) -> pl.Expr:
    try:
        return compile_condition(sql, columns, open_fields=open_fields, timezone=config.timezone)
    except UsageError as error:
        raise UsageError(f"in the {what} condition: {error}") from None


def require_choice(what: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        raise UsageError(unknown(what, str(given), choices))


def whole_range(given: int | Sequence[int] | str) -> tuple[int, int] | None:
    """Reads `3`, `3-5` or a pair. None if it is none of these, or runs backwards."""
    text = str(given) if isinstance(given, int | str) else "-".join(map(str, given))
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*(?:(?:[-\u2013]|\.\.)\s*([0-9]{1,6})\s*)?", text)
    if not found:
        return None
    first, last = int(found[1]), int(found[2] or found[1])
    return (first, last) if first <= last else None


def _sample_range(sample: Sample) -> tuple[int, int]:
    bounds = whole_range(sample)
    if bounds is None or bounds[1] > 99:
        raise UsageError(f"`{sample}` is no sample. Give a sample_id from 0 to 99, or a range such as 0-9.")
    return bounds


def _group(typed: str, columns: Collection[str]) -> str:
    name = dimension_column(typed)
    for spelling in (name, f"used_{name}", f"first_{name}"):
        if spelling in columns:
            return spelling
    raise UsageError(
        f"{unknown('column', typed.strip(), columns)} `clients.dimensions` in usage.yaml adds more."
    )

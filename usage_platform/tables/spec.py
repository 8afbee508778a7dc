"""How a table is described. Its pandera schema yields its checks, its stored types and its docs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandera.polars as pa
import polars as pl

from usage_platform.config import Config
from usage_platform.core.hit import OPEN_GROUPS, Frame

Columns = dict[str, pa.Column]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns are flat and dotted here, and nested in the store."""

    name: str
    description: str
    columns: Callable[[Config], Columns]
    # Each is true for every sound row, or null where it does not apply.
    rules: Callable[[Config], Mapping[str, pl.Expr]]
    # Unique within a day, among the rows that have all of these columns.
    key: tuple[str, ...] = ()
    day_column: str | None = "submission_date"
    # Whether rows also carry any number of `ids.*` and `properties.*` text columns.
    is_open: bool = False
    is_internal: bool = False
    # Text columns with few values. In memory they are categorical: a quarter the size, and quicker to write.
    categories: Callable[[Config], Collection[str]] = lambda config: ()

    _dtypes: dict[str, dict[str, pl.DataType]] = field(default_factory=dict, init=False, repr=False)

    def schema(self, config: Config) -> pa.DataFrameSchema:
        """For frames in memory."""
        columns = dict(self.columns(config))
        for name in self.categories(config):
            columns[name] = pa.Column(pl.Categorical, nullable=columns[name].nullable)
        if self.is_open:
            columns |= {
                rf"^{group[:-1]}\..+$": pa.Column(pl.String, nullable=True, regex=True, required=False)
                for group in OPEN_GROUPS
            }
        checks = [_check(name, rule) for name, rule in self.rules(config).items()]
        if self.key:
            checks.append(_unique([*filter(None, [self.day_column]), *self.key]))
        return pa.DataFrameSchema(columns, checks, strict=True, name=self.name, description=self.description)

    def dtypes(self, config: Config) -> dict[str, pl.DataType]:
        """As stored. Remembered, because pandera's columns are slow to make."""
        settings = config.model_dump_json()
        if settings not in self._dtypes:
            self._dtypes[settings] = {
                name: column.dtype.type for name, column in self.columns(config).items()
            }
        return dict(self._dtypes[settings])

    def conform(self, frame: Frame, config: Config) -> Frame:
        """The table's columns of a frame, in order and as they are held in memory."""
        categories = self.categories(config)
        return frame.select(
            pl.col(name).cast(pl.Categorical) if name in categories else name for name in self.dtypes(config)
        )


def required(dtype: Any, description: str) -> pa.Column:
    return pa.Column(dtype, description=description)


def optional(dtype: Any, description: str) -> pa.Column:
    return pa.Column(dtype, nullable=True, description=description)


def dimension_columns(config: Config, which: str) -> Columns:
    return {name: optional(pl.String, f"`{field}`: {which}.") for name, field in config.dimensions.items()}


def _check(name: str, rule: pl.Expr) -> pa.Check:
    return pa.Check(lambda data: data.lazyframe.select(rule), name=name)


def _unique(key: list[str]) -> pa.Check:
    def check(data: pa.PolarsData) -> bool | pl.LazyFrame:
        # Distinct hashes prove distinct keys, at a fraction of the cost. Only a clash needs the keys.
        hashed = pl.reduce(pl.Series.__xor__, [pl.col(name).hash(seed) for seed, name in enumerate(key)])
        hashes = data.lazyframe.drop_nulls(key).select(hashed).collect(engine="in-memory").to_series()
        if hashes.n_unique() == len(hashes):
            return True
        is_partial = pl.any_horizontal(pl.col(key).is_null())
        rows: pl.LazyFrame = data.lazyframe.select(pl.struct(key).is_unique() | is_partial)
        return rows

    return pa.Check(check, name=f"{', '.join(key)} is unique")

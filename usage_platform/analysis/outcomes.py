"""Measures each user of an experiment, in its window and in as long a time before it.

Members have `USER`, `anchor_date`, `enrolled_at` and `closes_at`, the last moment of their window.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from usage_platform.analysis.effects import Floats
from usage_platform.analysis.history import BATCH_ROWS
from usage_platform.analysis.steps import Step, parse_step
from usage_platform.analysis.users import USER, Users
from usage_platform.config import Config, rules
from usage_platform.core.days import DAY, day_of
from usage_platform.core.errors import UsageError

DAYS_ACTIVE = "days_active"
# Twice a member's row, plus 1 for the time before its window.
_CELL = "#cell"
_TIME, _DAY = pl.col("tstamp"), pl.col("submission_date")


class Outcome(NamedTuple):
    """A value for each member. NaN leaves it out."""

    during: Floats
    before: Floats


@dataclass(frozen=True)
class Metric:
    # By the name of a list: the value that each hit adds to it, unless that is null.
    arguments: Mapping[str, pl.Expr]
    # A user's value, from those lists.
    value: pl.Expr
    # The value is only the sum of the one list, which need not be kept.
    adds_up: bool = True
    step: Step | None = None
    is_share: bool = False


def parse_metric(text: str, config: Config) -> Metric:
    """Reads any metric but `DAYS_ACTIVE`, which does not come from hits."""
    name = f"#values of {text}"
    if text in config.clients.metrics:
        return _own_metric(text, config)
    if text == "revenue":
        return Metric({name: pl.col("revenue")}, pl.col(name))
    step = parse_step(text, config)
    return Metric({name: pl.when(step.test).then(1.0)}, pl.col(name) > 0, step=step, is_share=True)


def _own_metric(name: str, config: Config) -> Metric:
    """Its aggregates run over the user's whole window, so that an average or a maximum is still one."""
    from sqlglot import exp

    from usage_platform.sql.parsing import parse_condition

    sql = config.clients.metrics[name]
    compiled, tree = rules.metric(sql, config.timezone), parse_condition(sql)
    if compiled.result.kind not in ("INT64", "FLOAT64", "BOOL"):
        raise UsageError(f"the metric `{name}` is a {compiled.result.kind}, which has no mean.")
    is_ratio = any(each.expression.find(exp.AggFunc) for each in tree.find_all(exp.Div, exp.SafeDivide))
    value = compiled.result.expr.cast(pl.Float64)
    # Whoever has no hit has a sum of 0, but no average.
    if not (is_ratio or tree.find(exp.Avg, exp.Min, exp.Max)):
        value = value.fill_null(0)
    in_session = pl.col("session.number").is_not_null()
    arguments = {key: pl.when(in_session).then(term.expr) for key, term in compiled.arguments.items()}
    return Metric(arguments, value, adds_up=False, is_share=compiled.result.kind == "BOOL")


def from_hits(
    users: Users, members: pl.DataFrame, metrics: Mapping[str, Metric], look_back: timedelta
) -> dict[str, Outcome]:
    history, cells = users.history, 2 * members.height
    arguments = {name: value for metric in metrics.values() for name, value in metric.arguments.items()}
    sums = {name: np.zeros(cells) for each in metrics.values() if each.adds_up for name in each.arguments}
    listed = [name for name in arguments if name not in sums]
    # Only the user's own metrics take the repeats of an order.
    if listed:
        arguments |= {name: pl.when(~pl.col("is_repeat")).then(arguments[name]) for name in sums}
    fields = {"tstamp", *users.hit_fields, *rules.fields_in(arguments.values())}
    is_wanted = pl.any_horizontal(value.is_not_null() for value in arguments.values())
    moments = members.select(pl.min("enrolled_at") - look_back, pl.max("closes_at")).row(0)
    first, last = (day_of(moment, history.config.timezone) for moment in moments)
    windows = members.lazy().select(USER, "enrolled_at", "closes_at").with_row_index(_CELL)
    parts = []
    for batch in history.batches(first, last, rows=8 * BATCH_ROWS):
        hits = history.hits(*batch, fields, is_wanted, with_repeats=bool(listed))
        found = (
            users.identify(hits.with_columns(**arguments))
            .join(windows, on=USER, build_side="prefer_left")
            .filter(_TIME.is_between(pl.col("enrolled_at") - look_back, "closes_at"))
            .group_by(pl.col(_CELL) * 2 + (pl.col("enrolled_at") > _TIME))
            .agg(*(pl.col(name).sum() for name in sums), *(pl.col(name).drop_nulls() for name in listed))
            .collect()
        )
        for name, totals in sums.items():
            totals[found[_CELL].to_numpy()] += found[name].to_numpy()
        parts.append(found.select(_CELL, *listed))
    rows = pl.DataFrame({_CELL: pl.int_range(cells, dtype=pl.UInt32, eager=True), **sums})
    for name in listed:
        values = pl.concat(parts).select(_CELL, name).explode(name).drop_nulls().group_by(_CELL).agg(name)
        rows = rows.join(values, on=_CELL, how="left", maintain_order="left")
        rows = rows.with_columns(pl.col(name).fill_null([]))
    measured = {name: rows.select(each.value.cast(pl.Float64)).to_series() for name, each in metrics.items()}
    return {name: _outcome(values.to_numpy()) for name, values in measured.items()}


def days_active(
    users: Users, members: pl.DataFrame, window: timedelta, *, during: bool, before: bool
) -> Outcome:
    """Counts in as many calendar days as the window has, from the day of enrolment on and before it."""
    span, anchor = DAY * math.ceil(window / DAY), pl.col("anchor_date")
    since, until = anchor - span * before, anchor + (span * during - DAY)
    anchors = members.lazy().select(USER, anchor).with_row_index(_CELL)
    counts = np.zeros(2 * members.height)
    first, last = members.select(first=since.min(), last=until.max()).row(0)
    for batch in users.history.batches(first, last, "clients_daily", rows=4 * BATCH_ROWS):
        days = (
            users.daily(*batch)
            .select(USER, _DAY)
            .join(anchors, on=USER)
            .filter(_DAY.is_between(since, until))
        )
        cell = (2 * pl.col(_CELL) + (anchor > _DAY)).cast(pl.Int64)
        # A person's two devices may share a day.
        pairs = days.select(cell * (1 << 20) + _DAY.to_physical()).collect().to_series().unique()
        counts += np.bincount(pairs.to_numpy() >> 20, minlength=len(counts))
    return _outcome(counts)


def _outcome(cells: Floats) -> Outcome:
    return Outcome(cells[0::2], np.where(np.isfinite(before := cells[1::2]), before, 0))

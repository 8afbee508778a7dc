"""Attribution: credits each conversion to the sessions that led up to it.

Every model gives equal shares to a run of a user's sessions in the order of time. So a conversion only marks
where its run begins and ends, and the cost does not grow with the number of sessions in a window.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Literal, Unpack, get_args

import polars as pl

from usage_platform.analysis.answer import DECIMALS, Answer, NothingToMeasureError, Result, money
from usage_platform.analysis.history import BATCH_ROWS, Settings
from usage_platform.analysis.options import require_choice
from usage_platform.analysis.scope import Scope, Selection, open_scope
from usage_platform.analysis.sorting import order_breaking_ties
from usage_platform.analysis.steps import Step, parse_step, parse_window, require_met
from usage_platform.analysis.users import USER
from usage_platform.core.days import day_of, start_of
from usage_platform.tables.people import ORIGINS

Model = Literal["first", "last", "last-non-direct", "linear"]

UNATTRIBUTED = "(unattributed)"
_WORDS = {
    "first": "the first session",
    "last": "the last session",
    "last-non-direct": "the last non-direct session",
    "linear": "all sessions alike",
}
# One user, as it stood at some of its conversions.
_LANE = "#lane"
_KEY, _FIRST, _LAST, _COUNT, _REVENUE = "#key", "#first", "#last", "#count", "#revenue"
_UNTIL, _IS_DIRECT = "#until", "#is_direct"
# Conversions are credited in runs of days, each of which reads its sessions anew.
_RUN = timedelta(days=60)


def attribution(
    step: str,
    *,
    model: Model = "last-non-direct",
    window: str | timedelta = "30d",
    config: Settings = None,
    **selection: Unpack[Selection],
) -> Result:
    """The `conversions`, which are the hits that meet `step`, and their `revenue`, by channel or by `by`.

    A conversion is credited to its user's sessions that started in the `window` before it. Beside the user's
    columns, `by` and `where` take the session's `source`, `medium`, `campaign` and `channel_group`.
    """
    with open_scope(config, selection) as scope:
        return answer(scope, step, model, window).for_python()


def answer(
    scope: Scope, text: str, model: Model = "last-non-direct", window: str | timedelta = "30d"
) -> Answer:
    require_choice("model", model, get_args(Model))
    history, step, length = scope.history, parse_step(text, scope.history.config), parse_window(window)
    scope.allow(*ORIGINS)
    scope.selection = scope.selection | {"by": scope.selection.get("by") or "channel_group"}
    slicing = scope.slicing
    history.require_hits(scope.first, scope.last)
    history_begins = start_of(history.first_real_day, history.config.timezone)

    credits, met, early = [], 0, 0
    for conversions in _conversions(scope, step):
        met += conversions.height
        early += conversions.filter(pl.col("tstamp") < history_begins + length).height
        shares = _credit(scope, conversions, model, length).filter(slicing.keep)
        credits.append(shares.group_by(slicing.keyed).agg(pl.sum(_COUNT, _REVENUE)))
    if not met:
        require_met(step, history)
        raise NothingToMeasureError(f"hits meet `{text}`, but none from {scope.first} to {scope.last}.")
    sums = pl.concat(credits).group_by(slicing.keys).agg(conversions=pl.sum(_COUNT), revenue=pl.sum(_REVENUE))
    if sums.is_empty():
        raise NothingToMeasureError(f"none of the {met:,} conversions meets the condition and the sample.")
    # Adding 0 turns -0 into 0.
    frame = sums.with_columns(pl.col("conversions", "revenue").round(DECIMALS) + 0.0).sort(
        "conversions", *slicing.keys, descending=[True, *[False] * len(slicing.keys)], nulls_last=True
    )
    total = money(float(sums["revenue"].sum()), history.currency)
    notes = [f"Conversions in all: {sums['conversions'].sum():,.0f}. Their revenue: {total}."]
    lacking = (
        f"For {early:,} of all {met:,} hits that meet the step, the window begins before the tables do, "
        "so earlier sessions may be missing."
    )
    return scope.answer(
        "attribution",
        frame,
        f"Conversions `{text}` of {scope.noun}, credited to {_WORDS[model]} in the {window} before each",
        notes=notes,
        left_out=[lacking] if early else [],
    )


def _conversions(scope: Scope, step: Step) -> Iterator[pl.DataFrame]:
    """The hits that meet the step, in runs of days that fit in memory. One of no account has no `USER`."""
    users, fields = scope.users, {*step.fields, *scope.users.hit_fields, "tstamp", "revenue"}
    run: list[pl.DataFrame] = []
    since = scope.first
    for first, last in scope.history.batches(scope.first, scope.last, rows=4 * BATCH_ROWS):
        hits = users.label(scope.history.hits(first, last, fields, step.test))
        amount = pl.col("revenue").fill_null(0).alias(_REVENUE)
        run.append(hits.select(USER, "submission_date", "tstamp", amount).collect())
        if last == scope.last or last - since >= _RUN or sum(map(len, run)) >= 2 * BATCH_ROWS:
            if (conversions := pl.concat(run)).height:
                yield conversions
            run, since = [], last


def _credit(scope: Scope, conversions: pl.DataFrame, model: Model, window: timedelta) -> pl.DataFrame:
    """Shares of `_COUNT` and `_REVENUE`, with the columns that the scope's slicing takes."""
    origins = sorted(scope.slicing.columns & set(ORIGINS))
    traits = sorted(scope.slicing.columns - set(origins))
    conversions = scope.describe(conversions, "submission_date").with_row_index(_LANE)
    # A lane has the number of its first conversion.
    lanes = pl.min(_LANE).over(USER, *traits), pl.max("tstamp").over(USER, *traits).alias(_UNTIL)
    conversions = conversions.with_columns(lanes)
    firsts = conversions.select(USER, _LANE, _UNTIL).filter(pl.col(_LANE) == pl.int_range(pl.len()))

    since, until = conversions.select(since=pl.min("tstamp") - window, until=pl.max("tstamp")).row(0)
    key = partial(_key, since=since, until=until, lanes=conversions.height)
    first, last = (day_of(moment, scope.history.config.timezone) for moment in (since, until))
    columns = sorted({*origins, "channel_group"})
    theirs = scope.users.sessions_of(firsts, first, last, columns)
    theirs = theirs.filter(pl.col("start_tstamp").is_between(since, _UNTIL))
    is_direct = (pl.col("channel_group") == "Direct").alias(_IS_DIRECT)
    keyed = theirs.select(_LANE, key(pl.col("start_tstamp")), is_direct, "client_id", *origins).collect()
    order = order_breaking_ties(keyed, keyed[_KEY], ["client_id"])
    sessions = keyed.select(_KEY, _IS_DIRECT).rechunk()[order]
    ends = {_FIRST: key(pl.col("tstamp") - window), _LAST: key(pl.col("tstamp"))}
    runs = _runs(conversions.with_columns(**ends), sessions, model)
    has_session = pl.col(_FIRST) <= pl.col(_LAST)
    placed, credited = runs.filter(has_session), keyed.select(_LANE, *origins).rechunk()
    if model == "linear":
        credited = credited[order]
        credited = credited.with_columns(_shares(placed, credited[_LANE])).drop_nulls(_COUNT)
    else:
        credited = placed.with_columns(*credited[order.gather(placed[_LAST])], pl.lit(1.0).alias(_COUNT))
    unattributed = runs.filter(~has_session).with_columns(
        *(pl.lit(UNATTRIBUTED).alias(name) for name in origins), pl.lit(1.0).alias(_COUNT)
    )
    shares = pl.concat(rows.select(_LANE, *origins, _COUNT, _REVENUE) for rows in (credited, unattributed))
    return shares.with_columns(conversions.select(_LANE, *traits)[shares[_LANE]])


def _key(moment: pl.Expr, since: datetime, until: datetime, lanes: int) -> pl.Expr:
    """One number that orders by lane and then by time."""
    span = (until - since) // timedelta.resolution + 1
    lane = pl.col(_LANE).cast(pl.Int64 if lanes * span < 1 << 63 else pl.Int128)
    return (lane * span + (moment - since).dt.total_microseconds()).alias(_KEY)


def _runs(conversions: pl.DataFrame, sessions: pl.DataFrame, model: Model) -> pl.DataFrame:
    """Turns `_FIRST` and `_LAST` from keys into sessions' places. Only `linear` credits all of them."""
    first = sessions[_KEY].search_sorted(conversions[_FIRST], "left").cast(pl.Int64)
    last = sessions[_KEY].search_sorted(conversions[_LAST], "right").cast(pl.Int64) - 1
    if model == "first":
        last = last.clip(upper_bound=first)
    if model == "last-non-direct" and sessions.height:
        places = pl.when(~pl.col(_IS_DIRECT)).then(pl.int_range(pl.len()))
        indirect = sessions.select(places.forward_fill()).to_series().gather(last.clip(lower_bound=0))
        last = indirect.zip_with(indirect.is_between(first, last).fill_null(False), last)
    return conversions.with_columns(first.alias(_FIRST), last.alias(_LAST))


def _shares(runs: pl.DataFrame, lanes: pl.Series) -> pl.DataFrame:
    """Each session's `_COUNT` and `_REVENUE`, given its lane. They are null if it is in no run."""
    import numpy as np

    length = pl.col(_LAST) - pl.col(_FIRST) + 1
    starts_lane = lanes.ne_missing(lanes.shift())

    def spread(share: pl.Expr) -> pl.Series:
        shares = runs.select(share).to_series()
        begun, ended = (
            pl.Series(np.bincount(runs[end], shares, len(lanes)), dtype=pl.Float64) for end in (_FIRST, _LAST)
        )
        carried = (begun - ended).cum_sum()
        # What earlier lanes carry is their rounding error.
        error = carried.shift(fill_value=0).set(~starts_lane, None).forward_fill()
        return carried - error + ended

    is_outside = spread(length / length) == 0
    shares = {_COUNT: 1 / length, _REVENUE: pl.col(_REVENUE) / length}
    return pl.DataFrame({name: spread(share).set(is_outside, None) for name, share in shares.items()})

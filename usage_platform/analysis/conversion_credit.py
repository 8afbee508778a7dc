"""Attribution: credits each conversion to the sessions that led up to it.

Every model gives equal shares to a run of a user's sessions in the order of time. So a conversion only marks
where its run begins and ends, and the cost does not grow with the number of sessions in a window.
"""

from collections.abc import Iterator
from datetime import timedelta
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

UNATTRIBUTED, _DIRECT = "(unattributed)", "Direct"
_WORDS = {
    "first": "the first session",
    "last": "the last session",
    "last-non-direct": "the last non-direct session",
    "linear": "all sessions alike",
}
# One user, as it stood at some of its conversions.
_LANE = "#lane"
# One number that orders by lane and then by time.
_KEY = "#key"
_FIRST, _LAST, _COUNT, _REVENUE, _IS_DIRECT = "#first", "#last", "#count", "#revenue", "#is_direct"
_TIME = pl.col("tstamp")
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
        early += conversions.filter(history_begins + length > _TIME).height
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
    for first, last in scope.history.batches(scope.first, scope.last, rows=8 * BATCH_ROWS):
        hits = users.keyed(scope.history.hits(first, last, fields, step.test), keeps_all=True)
        amount = pl.col("revenue").fill_null(0).alias(_REVENUE)
        run.append(hits.select(USER, "submission_date", "tstamp", amount).collect())
        if last == scope.last or last - since >= _RUN or sum(map(len, run)) >= 2 * BATCH_ROWS:
            if (conversions := pl.concat(run, rechunk=True)).height:
                yield users.resolved(conversions)
            run, since = [], last


class _Timeline:
    """The time from the start of the first conversion's window to the last conversion, once for each lane."""

    def __init__(self, conversions: pl.DataFrame, window: timedelta) -> None:
        self.since, self.until = conversions.select(since=_TIME.min() - window, until=_TIME.max()).row(0)
        self._span: int = (self.until - self.since) // timedelta.resolution + 1
        self._dtype = pl.Int64 if conversions.height * self._span < 1 << 63 else pl.Int128

    def key(self, moment: pl.Expr) -> pl.Expr:
        elapsed: pl.Expr = moment - self.since
        return pl.col(_LANE).cast(self._dtype) * self._span + elapsed.dt.total_microseconds()


def _credit(scope: Scope, conversions: pl.DataFrame, model: Model, window: timedelta) -> pl.DataFrame:
    """Shares of `_COUNT` and `_REVENUE`, with the columns that the scope's slicing takes."""
    origins = sorted(scope.slicing.columns & set(ORIGINS))
    traits = sorted(scope.slicing.columns - set(origins))
    conversions = _in_lanes(scope.describe(conversions, "submission_date"), traits)
    timeline = _Timeline(conversions, window)
    conversions = conversions.with_columns(
        timeline.key(_TIME - window).alias(_FIRST), timeline.key(_TIME).alias(_LAST)
    )
    # Keys rise from lane to lane, so each lane's last row gets the key of its latest conversion.
    latest = conversions.select(USER, _LANE, *traits, pl.col(_LAST).cum_max())
    lanes = latest.filter(pl.col(_LANE).ne_missing(pl.col(_LANE).shift(-1)))

    theirs, fallback = _sessions(scope, lanes.drop(traits), timeline, origins), UNATTRIBUTED
    needs_only_channels = model == "last-non-direct" and origins in ([], ["channel_group"])
    if needs_only_channels and _is_always_credited(scope, window):
        # What no other session gets is Direct, so those sessions need not be looked up.
        theirs, model, fallback = theirs.filter(~pl.col(_IS_DIRECT)), "last", _DIRECT
    keyed = theirs.collect()
    order = order_breaking_ties(keyed, keyed[_KEY], [scope.users.client_order])
    runs = _runs(conversions, keyed.select(_KEY, _IS_DIRECT).rechunk()[order], model)
    has_session = pl.col(_FIRST) <= pl.col(_LAST)
    placed, credited = runs.filter(has_session), keyed.select(_LANE, *origins).rechunk()
    if model == "linear":
        credited = credited[order]
        credited = credited.with_columns(_shares(placed, credited[_LANE])).drop_nulls(_COUNT)
    else:
        credited = placed.with_columns(*credited[order.gather(placed[_LAST])], pl.lit(1.0).alias(_COUNT))
    others = runs.filter(~has_session).with_columns(
        *(pl.lit(fallback).alias(name) for name in origins), pl.lit(1.0).alias(_COUNT)
    )
    shares = pl.concat(rows.select(_LANE, *origins, _COUNT, _REVENUE) for rows in (credited, others))
    return shares.with_columns(lanes[name].gather(shares[_LANE]) for name in traits)


def _in_lanes(conversions: pl.DataFrame, traits: list[str]) -> pl.DataFrame:
    """Adds `_LANE`, and sorts by it, so that neighbours look up sessions that lie close together."""
    marks = conversions.select(USER, *traits).hash_rows() if traits else conversions[USER]
    rows = conversions.select(USER, _TIME, _REVENUE, *traits, marks.alias(_LANE)).rechunk()
    return rows[marks.arg_sort()].with_columns(pl.col(_LANE).rle_id())


def _is_always_credited(scope: Scope, window: timedelta) -> bool:
    """Whether each hit lies in a session of its own user, which started in the window before it."""
    records = (scope.history.state.days[day] for day in scope.history.between(scope.first, scope.last))
    has_no_passive = all(record.rows.get("passive_daily") == 0 for record in records)
    # A session ends on the day after its start at the latest, but may pass from one account to another.
    return has_no_passive and window >= timedelta(days=3) and scope.level != "account"


def _sessions(scope: Scope, lanes: pl.DataFrame, timeline: _Timeline, origins: list[str]) -> pl.LazyFrame:
    """The sessions of each lane's user up to the key `_LAST`, with their `_KEY`."""
    users, start = scope.users, pl.col("start_tstamp")
    first, last = (day_of(each, scope.history.config.timezone) for each in (timeline.since, timeline.until))
    sessions = users.keyed(scope.history.sessions(first, last, {*origins, "channel_group"}), "start_tstamp")
    sessions = sessions.with_columns((pl.col("channel_group") == _DIRECT).alias(_IS_DIRECT))
    theirs = sessions.join(users.keys_of(lanes).lazy(), on=USER, build_side="force_right")
    keyed = theirs.with_columns(timeline.key(start).alias(_KEY))
    keyed = keyed.filter(start >= timeline.since, pl.col(_KEY) <= pl.col(_LAST))
    return keyed.select(_LANE, _KEY, _IS_DIRECT, *origins, *users.client_order.meta.root_names())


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

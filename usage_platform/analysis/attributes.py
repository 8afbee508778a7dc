"""What is true of users on a day: the columns that `by`, `where` and `sample` take."""

from collections.abc import Collection, Iterator
from datetime import date
from functools import cached_property

import polars as pl

from usage_platform.analysis.options import lasting_columns
from usage_platform.analysis.users import IS_LINKED, NAME, USER, Users, as_user
from usage_platform.config import rules
from usage_platform.core.days import DAY
from usage_platform.core.hit import is_open_field, with_fields
from usage_platform.tables.client_past import sample_ids
from usage_platform.tables.dimension_reports import held_dimensions

_ROW, _FIRST, _LAST = "#row", "#first", "#last"
# On a row: its values come from an earlier day than the one asked for, or from none.
_IS_DATED = "#is_dated"
_DAY = pl.col("submission_date")
# The lasting columns that `clients_daily` has for each client.
_ON_CLIENT_ROWS = {"sample_id", "first_seen_date"}


class Attributes:
    """Looks up some columns for users. Those in `daily` change from day to day, and the rest never do."""

    def __init__(self, users: Users, columns: Collection[str]) -> None:
        self.users, self._history = users, users.history
        self.lasting = set(columns) & lasting_columns(users.history.config).keys()
        self.daily = set(columns) - self.lasting

    def add(self, rows: pl.DataFrame, day: str) -> pl.DataFrame:
        """Adds all columns, from each `USER`'s last active day up to `day`: a later one tells who stayed."""
        if self.daily:
            wanted = rows.select(USER, pl.col(day).alias(_LAST))
            states = self.complete(self._states(wanted.unique()), _LAST)
            found = wanted.join(states, on=[USER, _LAST], how="left", maintain_order="left")
            rows = rows.with_columns(found.select(self.daily))
        return self.add_lasting(rows)

    def add_at(self, rows: pl.DataFrame, day: str, moment: str) -> pl.DataFrame:
        """As `add`, but the dimensions that hold are as they stood at `moment`, which lies on `day`."""
        held = sorted(self.daily & set(held_dimensions(self._history.config)))
        if rows.is_empty() or not held:
            return self.add(rows, day)
        eve = rows.select(USER, pl.col(day) - DAY)
        before, reported = Attributes(self.users, held).add(eve, day), self._reported(rows, day, moment, held)
        others = Attributes(self.users, (self.daily | self.lasting) - set(held)).add(rows, day)
        return others.with_columns(reported[name].fill_null(before[name].cast(pl.String)) for name in held)

    def _reported(self, rows: pl.DataFrame, day: str, moment: str, names: list[str]) -> pl.DataFrame:
        """For each row, the last values that its user reported on its day, up to its moment."""
        values = {name: rules.dimensions(self._history.config)[name] for name in names}
        fields = {"tstamp", "sequence", *self.users.hit_fields, *rules.fields_in(values.values())}
        known = {name for name in fields if not is_open_field(name) or self._history.has_field(name)}
        anchors = rows.select(USER, submission_date=day, **{_LAST: moment}).with_row_index(_ROW)
        first, last = anchors.select(_DAY.min(), last=_DAY.max()).row(0)

        def latest(reports: pl.LazyFrame, values: dict[str, pl.Expr], at: str, *ties: str) -> pl.DataFrame:
            return (
                self.users.identify(reports, at)
                .join(anchors.lazy(), on=[USER, _DAY])
                .filter(pl.col(at) <= pl.col(_LAST))
                .sort(at, *ties, "client_id", *values.values(), nulls_last=True)
                .group_by(_ROW)
                .agg(**{name: value.last(ignore_nulls=True) for name, value in values.items()})
                .collect()
            )

        found = [pl.DataFrame(schema={_ROW: pl.UInt32, **dict.fromkeys(names, pl.String)})]
        if first < (kept := self._history.state.expiry.before):
            # Of a day whose hits have expired, only each client's last report is left.
            left = self._history.daily(first, kept - DAY, ["end_tstamp", *names], "dimension_reports")
            found.append(latest(left, {name: pl.col(name) for name in names}, "end_tstamp"))
        for batch in self._history.batches(first, last):
            hits = with_fields(self._history.hits(*batch, known, with_repeats=True), fields)
            reports = hits.filter(pl.any_horizontal(value.is_not_null() for value in values.values()))
            found.append(latest(reports, values, "tstamp", "sequence"))
        return anchors.select(_ROW).join(pl.concat(found), on=_ROW, how="left", maintain_order="left")

    def add_lasting(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds those of `sample_id` and the `first_*` columns that the rows lack."""
        lacking = self.lasting - set(rows.columns)
        tables = [self._samples] if "sample_id" in lacking else []
        tables += [self._first_seen] if "first_seen_date" in lacking else []
        tables += [self._first_sessions] if lacking - _ON_CLIENT_ROWS else []
        for table in tables:
            found = rows.select(USER).join(table, on=USER, how="left", maintain_order="left")
            rows = rows.with_columns(found.drop(USER))
        return rows

    def active_days(self, first: date, last: date) -> pl.DataFrame:
        """One row per user and active day with all columns, in the order of days within each user."""
        columns = self.daily | (self.lasting & _ON_CLIENT_ROWS if self.users.are_clients else set())
        rows = self._condensed(self.users.daily(first, last, columns).collect(), columns)
        return self.add_lasting(self.complete(rows, "submission_date"))

    def complete(self, rows: pl.DataFrame, day: str, days: int = 1) -> pl.DataFrame:
        """Adds what active hits do not tell of each row's user, in so many days from the row's `day`.

        That is the revenue and usage of passive hits, and the dimensions that its other clients report.
        """
        config = self._history.config
        sums = sorted(self.daily & {"revenue", *(f"used_{name}" for name in config.clients.usage)})
        may_be_behind = _IS_DATED in rows or not self.users.are_clients
        held = [name for name in held_dimensions(config) if name in self.daily and may_be_behind]
        if rows.is_empty() or not (sums or held):
            return rows
        spans = rows.select(USER, pl.col(day).alias(_FIRST), (pl.col(day) + DAY * (days - 1)).alias(_LAST))
        spans = spans.with_row_index(_ROW)
        if sums:
            rows = self._with_passive(rows, spans, sums)
        return self._with_reports(rows, spans, held) if held else rows

    def _condensed(self, rows: pl.DataFrame, columns: Collection[str]) -> pl.DataFrame:
        kept = [USER, "submission_date", *sorted(columns)]
        if self.users.are_clients:
            return rows.select(kept)
        merged = self.users.condense(rows.filter(IS_LINKED), columns, "submission_date")
        return pl.concat([rows.filter(~pl.col(IS_LINKED)).select(kept), merged.sort(_DAY).select(kept)])

    def _states(self, wanted: pl.DataFrame) -> pl.DataFrame:
        """Joins each `USER` and day `_LAST` with its last active day, reading back only as far as needed."""
        found = []
        for first, last in self._backwards(wanted[_LAST]):
            due = wanted.filter(pl.col(_LAST) >= first).sort(_LAST)
            rows = self.users.daily(first, last, self.daily)
            rows = rows.join(due.lazy().select(USER), on=USER, how="semi", maintain_order="left")
            days = self._condensed(rows.collect(), self.daily)
            states = due.join_asof(days, left_on=_LAST, right_on=_DAY, by=USER, check_sortedness=False)
            found.append(states.filter(_DAY.is_not_null()))
            unmatched = states.filter(_DAY.is_null()).select(wanted.columns)
            wanted = pl.concat([wanted.filter(pl.col(_LAST) < first), unmatched])
            if wanted.is_empty():
                break
        states = pl.concat([*found, wanted], how="diagonal")
        return states.with_columns(_DAY.ne_missing(pl.col(_LAST)).alias(_IS_DATED))

    def _backwards(self, days: pl.Series) -> Iterator[tuple[date, date]]:
        """The batches of `clients_daily` up to the last of the days, latest first. At least one."""
        bounds = days.clip(self._history.first_day, self._history.last_day).unique().sort()
        first, last = (bounds[0], bounds[-1]) if len(bounds) else (self._history.first_day,) * 2
        yield from reversed(self._history.batches(first, last, "clients_daily"))
        yield from reversed(self._history.batches(date.min, first - DAY, "clients_daily"))

    def _with_passive(self, rows: pl.DataFrame, spans: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        first, last = spans.select(pl.min(_FIRST), pl.max(_LAST)).row(0)
        found = (
            self.users.daily(first, last, names, "passive_daily")
            .filter(pl.any_horizontal(pl.col(names).cast(pl.Boolean)))
            .join(spans.lazy(), on=USER)
            .filter(_DAY.is_between(_FIRST, _LAST))
            .group_by(_ROW)
            .agg(map(self.users.combined, names))
            .collect()
        )
        added = spans.join(found, on=_ROW, how="left", maintain_order="left")
        return rows.with_columns(
            pl.coalesce(
                pl.col(name) + added[name] if name == "revenue" else pl.col(name) | added[name],
                name,
                added[name],
            )
            for name in names
        )

    def _with_reports(self, rows: pl.DataFrame, spans: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        last = spans.select(pl.max(_LAST)).item()
        reports = self._history.daily(date.min, last, ["end_tstamp", *names], "dimension_reports")
        theirs = self.users.identify(reports, "end_tstamp").join(spans.lazy(), on=USER, how="semi")
        in_order = theirs.sort("end_tstamp", "client_id").collect()
        so_far = in_order.select(USER, IS_LINKED, _DAY.alias(_LAST), pl.col(names).forward_fill().over(USER))
        latest = spans.sort(_LAST).join_asof(so_far, on=_LAST, by=USER, check_sortedness=False).sort(_ROW)
        # A lone client's own row of the day knows best.
        applies = latest[IS_LINKED] | (rows[_IS_DATED] if _IS_DATED in rows.columns else False)
        return rows.with_columns(
            pl.coalesce(pl.when(applies).then(latest[name]), pl.col(name).cast(pl.String)) for name in names
        )

    @cached_property
    def _samples(self) -> pl.DataFrame:
        """A sample takes a user whole, so it follows from the user's id and not from each client's."""
        names = self.users.names().unique().collect()
        return names.select(as_user(NAME), sample_ids(names[NAME]))

    @cached_property
    def _first_seen(self) -> pl.DataFrame:
        return self.users.first_seen().collect()

    @cached_property
    def _first_sessions(self) -> pl.DataFrame:
        columns = [name.removeprefix("first_") for name in self.lasting - _ON_CLIENT_ROWS]
        sessions = self.users.early_sessions(columns).collect()
        shared = sessions.filter(IS_LINKED).sort("start_tstamp", "client_id").unique(USER, keep="first")
        firsts = pl.concat([sessions.filter(~pl.col(IS_LINKED)), shared])
        return firsts.select(USER, pl.col(columns).name.prefix("first_"))

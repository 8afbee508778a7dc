"""Judges which archived rows have no day, and publishes them as `rejected`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime

import polars as pl

from usage_platform import sources
from usage_platform.core.days import DAY, day_of, start_of
from usage_platform.core.fingerprints import fingerprint
from usage_platform.pipeline.plan import find_first_day, inputs_by_day
from usage_platform.sources.reading import ROW, UNDATED
from usage_platform.store import Store, pieces
from usage_platform.store.files import write_file
from usage_platform.store.manifest import Delivery
from usage_platform.store.members import origins
from usage_platform.store.state import TOO_EARLY, TOO_FAR_AHEAD, Rejections, State

# The counts are shown in summaries, reports and Dagster, so a row's value stays in the table.
_REASON_WITH_VALUE = r"(?s)^(unreadable \w+): .*"


def judge_rejections(store: Store, state: State, now: datetime | None = None) -> None:
    """Rewrites `rejected` if its rows can have changed, or the stored ones are damaged. Needs the lock."""
    config, now = store.config, now or datetime.now(UTC)
    first_day, horizon = _bounds(store, state, now)
    suspects = _suspects(state, first_day, day_of(horizon, config.timezone))
    is_moving = any(part == str(day_of(horizon, config.timezone)) for _, _, part in suspects)
    verdict = fingerprint(
        [(each.name, each.parts[part], each.rows[part], part < str(first_day)) for _, each, part in suspects],
        is_moving and now,
    )
    verdict = verdict if suspects else ""
    if verdict == state.rejections.fingerprint and store.tables.seal_of_rejected() == state.rejections.seal:
        return

    from usage_platform.pipeline.audit import audit

    staged = store.root / "staging" / "rejected"
    counts: Counter[str] = Counter()
    for number, rejected in enumerate(_in_batches(rejected_rows(store, state, now)), start=1):
        audit(store.catalog["rejected"], rejected)
        write_file(rejected, staged / f"part-{number}.parquet")
        kinds = rejected["reason"].str.replace(_REASON_WITH_VALUE, "${1}")
        counts.update(dict(kinds.value_counts().rows()))

    # No real fingerprint equals this one, so a crash before the next write is repaired.
    state.rejections.fingerprint = "changing"
    store.state.write(state)
    store.tables.publish_rejected(staged if suspects else None)
    commonest_first = dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0])))
    state.rejections = Rejections(
        fingerprint=verdict, counts=commonest_first, seal=store.tables.seal_of_rejected()
    )
    store.state.write(state)


def rejected_rows(store: Store, state: State, now: datetime) -> Iterator[pl.DataFrame]:
    """The rows of `rejected`, a piece of the archive at a time."""
    first_day, horizon = _bounds(store, state, now)
    for key, delivery, part in _suspects(state, first_day, day_of(horizon, store.config.timezone)):
        for piece in store.archive.pieces(key, delivery, part):
            rows = piece.read_numbered()
            reason = pl.col("reason") if part == UNDATED else pl.lit(TOO_EARLY)
            if part != UNDATED and part >= str(first_day):
                rows = rows.filter(piece.hits(state.key, rows)["tstamp"] > horizon)
                reason = pl.lit(TOO_FAR_AHEAD)
            explained = sources.explain(rows, piece.reading).with_columns(
                *origins(delivery, rows[ROW]), reason=reason
            )
            yield explained.select(store.catalog["rejected"].dtypes.keys())


def _bounds(store: Store, state: State, now: datetime) -> tuple[date, datetime]:
    """The first day, and the latest moment, that a hit may have."""
    zone = store.config.timezone
    today = day_of(now, zone)
    first_day = (
        state.expiry.first_day or find_first_day(store.config, inputs_by_day(state), today) or date.min
    )
    # Today can be 25 hours long, and all of it can be built.
    return first_day, max(now + DAY, start_of(today + DAY, zone))


def _suspects(state: State, first_day: date, horizon_day: date) -> list[tuple[str, Delivery, str]]:
    return [
        (key, delivery, part)
        for key, delivery in sorted(state.deliveries.items())
        for part in sorted(delivery.rows)
        if part == UNDATED or not first_day <= date.fromisoformat(part) < horizon_day
    ]


def _in_batches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    batch: list[pl.DataFrame] = []
    rows = 0
    for frame in frames:
        batch.append(frame)
        if (rows := rows + frame.height) >= pieces.PIECE_ROWS:
            yield pl.concat(batch)
            batch, rows = [], 0
    if batch:
        yield pl.concat(batch)

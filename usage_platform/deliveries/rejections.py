"""Judges which archived rows have no day, and publishes them as `rejected`."""

from collections import Counter
from datetime import UTC, date, datetime

import polars as pl

from usage_platform.core.days import DAY, day_of, start_of
from usage_platform.core.fingerprints import fingerprint
from usage_platform.pipeline.plan import find_first_day, inputs_by_day
from usage_platform.sources import explain
from usage_platform.store import Store, archive
from usage_platform.store.files import write_file
from usage_platform.store.state import TOO_EARLY, TOO_FAR_AHEAD, UNDATED, Rejections, State

# The counts are shown in summaries, reports and Dagster, so a row's value stays in the table.
_REASON_WITH_VALUE = r"(?s)^(unreadable \w+): .*"


def judge_rejections(store: Store, state: State, now: datetime | None = None) -> None:
    """Rewrites `rejected` if its rows can have changed. Needs the lock."""
    config, now = store.config, now or datetime.now(UTC)
    today = day_of(now, config.timezone)
    first_day = find_first_day(config, inputs_by_day(state), today) or date.min
    # Today can be 25 hours long, and all of it can be built.
    horizon = max(now + DAY, start_of(today + DAY, config.timezone))
    horizon_day = day_of(horizon, config.timezone)
    suspects = [
        (delivery_id, delivery, part)
        for delivery_id, delivery in sorted(state.deliveries.items())
        for part in sorted(delivery.rows)
        if part == UNDATED or not first_day <= date.fromisoformat(part) < horizon_day
    ]
    is_moving = any(part == str(horizon_day) for _, _, part in suspects)
    verdict = fingerprint(
        [(d.folder, part, part < str(first_day)) for _, d, part in suspects],
        is_moving and now,
        _REASON_WITH_VALUE,  # stored counts that were grouped another way are made anew
    )
    if (verdict if suspects else "") == state.rejections.fingerprint:
        return

    from usage_platform.pipeline.audit import audit

    table = store.catalog["rejected"]
    staged = store.root / "staging" / "rejected"
    counts: Counter[str] = Counter()
    batch: list[pl.DataFrame] = []
    pieces = [
        (each.name, part, piece)
        for key, each, part in suspects
        for piece in store.archive.pieces(key, each, part)
    ]
    for number, (name, part, piece) in enumerate(pieces, start=1):
        rows = piece.read_numbered()
        reason = pl.col("reason") if part == UNDATED else pl.lit(TOO_EARLY)
        if part != UNDATED and part >= str(first_day):
            rows = rows.filter(piece.hits(state.key, rows)["tstamp"] > horizon)
            reason = pl.lit(TOO_FAR_AHEAD)
        explained = explain(rows, piece.reading)
        batch.append(explained.with_columns(file=pl.lit(name), reason=reason).select(table.dtypes.keys()))
        if number == len(pieces) or sum(map(len, batch)) >= archive.PIECE_ROWS:
            rejected, batch = pl.concat(batch), []
            audit(table, rejected)
            write_file(rejected, staged / f"part-{number}.parquet")
            kinds = rejected["reason"].str.replace(_REASON_WITH_VALUE, "${1}")
            counts.update(dict(kinds.value_counts().rows()))

    # No real fingerprint equals this one, so a crash before the next write is repaired.
    state.rejections.fingerprint = "changing"
    store.state.write(state)
    store.tables.publish_rejected(staged if suspects else None)
    commonest_first = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    state.rejections = Rejections(fingerprint=verdict if suspects else "", counts=dict(commonest_first))
    store.state.write(state)

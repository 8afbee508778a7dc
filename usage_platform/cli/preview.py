"""What `init` shows: the fields that it found, and what the tables would make of the first hits."""

import textwrap
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from usage_platform.config import Config
from usage_platform.config.source import Source
from usage_platform.core.errors import UsagePlatformError
from usage_platform.core.hit import FIELDS, IS_COPY, flatten, with_fields
from usage_platform.deliveries.intake import take_in
from usage_platform.pipeline.plan import make_plan
from usage_platform.pipeline.stretch import Stretch
from usage_platform.sources.proposal.source import Proposal
from usage_platform.store import Store, open_store

_VALUES_SHOWN = 3
_START = datetime(2020, 1, 1, tzinfo=UTC)
_LONGEST = timedelta(days=14)


def fields_text(proposal: Proposal) -> str:
    """The format, and the first values of each field."""
    hits, rejected, source = proposal.hits, proposal.rejected, proposal.source
    lines = [f"{proposal.path}: {source.format} format. Of the first rows, {hits.height:,} read as hits:"]
    filled = [column for column in hits if column.count()]
    unlisted = [c.name for c in filled if c.name.startswith("properties.") and c.name not in source.columns]
    for column in filled:
        if column.name not in (*unlisted, "original_revenue") and (
            column.dtype != pl.Boolean or column.any()
        ):
            values = column.drop_nulls()
            values = values.dt.to_string("%Y-%m-%d %H:%M:%S UTC") if column.name == "tstamp" else values
            cells = (_cell(str(value)) for value in values.head(_VALUES_SHOWN))
            lines.append(f"  {column.name:<22}{'  '.join(cells)}".rstrip())
    if unlisted:
        names = ", ".join(name.removeprefix("properties.") for name in unlisted)
        lines.append(f"  {'properties':<22}{textwrap.shorten(names, 76, placeholder=' ...')}")
    if rejected.height:
        number, reason, _ = rejected.row(0)
        lines.append(f"{rejected.height:,} would be rejected, such as row {number:,} ({reason}).")
    if proposal.possible_revenue:
        lines.append(
            f"No revenue is read. If {proposal.possible_revenue} is revenue, name it in source.columns."
        )
    return "\n".join(lines)


def _cell(value: str) -> str:
    value = " ".join(value.split())
    return (value if len(value) <= 24 else value[:21] + "...").ljust(24)


def outcome_text(proposals: Sequence[Proposal], config: Config) -> str:
    """Builds the sampled hits in a store of their own, which is then deleted, and sums up its tables."""
    hits = with_fields(pl.concat((each.hits for each in proposals), how="diagonal"), [IS_COPY])
    hits = _without_pauses(hits, config)
    copies = hits[IS_COPY].count()
    with TemporaryDirectory() as folder:
        try:
            store = _built(hits.filter(pl.col(IS_COPY).is_null()), config, Path(folder))
        except UsagePlatformError as error:
            return f"These hits alone would give no tables. {error}"
        kept, trash, sessions, profiles = (
            flatten(store.tables.scan(name)).collect() for name in ("hits", "trash", "sessions", "profiles")
        )
    # The last row of a client names its person.
    people = profiles.unique("client_id", keep="last").select("client_id", "profile_id")
    active = sessions.select("client_id").unique().join(people, on="client_id", how="left")
    sessions = sessions.unique("session_id", keep="last")
    shares = {
        "passive": kept["is_passive"].sum(),
        "from crawlers": (kept["user_agent.is_crawler"] & ~kept["is_passive"]).sum(),
        "trashed": trash.height + copies,
    }
    channels = (
        sessions["channel_group"].value_counts().sort("count", "channel_group", descending=[True, False])
    )
    lines = {
        "people": f"{active.select(pl.coalesce('profile_id', 'client_id').n_unique()).item():,} active",
        "sessions": f"{sessions.height:,}",
        "hits": ", ".join(f"{count / hits.height:.0%} {what}" for what, count in shares.items()),
        "channels": ", ".join(
            f"{name} {count / sessions.height:.0%}" for name, count in channels.head(5).rows()
        ),
        "revenue": _revenue_text(kept, config),
    }
    shown = (f"  {name:<22}{text}" for name, text in lines.items() if text)
    return "\n".join((f"These {hits.height:,} hits would give:", *shown))


def _without_pauses(hits: pl.DataFrame, config: Config) -> pl.DataFrame:
    """Each client's hits with no longer gaps than end a session, so that years are built as a few days."""
    pause = timedelta(minutes=config.sessions.timeout_minutes + 1)
    gaps = pl.min_horizontal(pl.col("tstamp").diff().fill_null(timedelta(0)), pause)
    moved = hits.sort("tstamp", maintain_order=True).with_columns(
        tstamp=(_START + gaps.cum_sum()).over("client_id")
    )
    return moved.filter(pl.col("tstamp") < _START + _LONGEST)


def _built(hits: pl.DataFrame, config: Config, folder: Path) -> Store:
    file = folder / "hits.parquet"
    fields = (name for name in FIELDS if name not in ("original_revenue", "profile_creation_date"))
    hits.select(*fields, pl.selectors.starts_with("ids.")).write_parquet(file)
    changes = {
        "sources": (Source(path=str(file), columns={"order_id": "order_id"}),),
        "store": config.store.model_copy(update={"path": str(folder / "store")}),
        "directory": folder,
    }
    store = open_store(config.model_copy(update=changes))
    take_in(store, print)
    with store.lock(print):
        while make_plan(store, store.state.read()).has_work:
            stretch = Stretch(store)
            stretch.stage("init", lambda day: None)
            stretch.publish()
    return store


def _revenue_text(hits: pl.DataFrame, config: Config) -> str:
    if not hits["original_revenue"].count():
        return ""
    text = f"{hits['revenue'].sum():,.2f} {config.revenue.currency or ''}".rstrip()
    others = hits["currency"].drop_nulls().unique().sort()
    others = others.filter(others.ne_missing(config.revenue.currency))
    return f"{text}, without the amounts in {', '.join(others)}: set revenue.rates" if others.len() else text

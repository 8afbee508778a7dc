"""Small projects for tests, built by the product's own steps but without Dagster's start-up."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from usage_platform.config import load_config
from usage_platform.core.hit import flatten
from usage_platform.deliveries.intake import take_in
from usage_platform.pipeline.plan import make_plan
from usage_platform.pipeline.raw import scan_raw_hits
from usage_platform.pipeline.stretch import Stretch, age_hits
from usage_platform.store import open_store

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED.exists(), reason="the public data sets are not here")

# The tables that do not depend on how hits were delivered.
DERIVED = (
    "event_times",
    "profile_moves",
    "hits_all",
    "user_history",
    "sessions",
    "profiles",
    "clients_daily",
    "passive_daily",
    "clients_last_seen",
    "retention",
)
# A Monday.
DAY_ONE = datetime(2026, 3, 2, tzinfo=UTC)


def at(day, time="12:00"):
    """A UTC moment on day 1, 2, ... of the tests' calendar."""
    hours, minutes, seconds = [*map(float, time.split(":")), 0][:3]
    return DAY_ONE + timedelta(days=day - 1, hours=hours, minutes=minutes, seconds=seconds)


def hit(client, day=1, time="12:00", **fields):
    """Dotted fields are written with two underscores: `page__url__raw`."""
    named = {name.replace("__", "."): value for name, value in fields.items()}
    return {"client_id": client, "tstamp": at(day, time), **named}


class Project:
    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        (self.folder / "inbox").mkdir(parents=True, exist_ok=True)
        self._numbers = itertools.count(1)
        self.configure(**settings)

    def configure(self, **settings):
        (self.folder / "usage.yaml").write_text(yaml.safe_dump(settings))
        self.reload()

    def reload(self):
        self.config = load_config(self.folder / "usage.yaml")
        self.store = open_store(self.config)

    def deliver(self, *hits):
        file = self.folder / "inbox" / f"{next(self._numbers):03}.ndjson"
        file.write_text(
            "".join(json.dumps(each, default=lambda moment: moment.isoformat()) + "\n" for each in hits)
        )
        return file

    def run(self, *hits):
        if hits:
            self.deliver(*hits)
        receipt = take_in(self.store, print)
        while self.plan().has_work:
            self.build()
        return receipt

    def build(self, days=None):
        with self.store.lock(print):
            stretch = Stretch(self.store, days)
            stretch.stage("test", lambda day: None)
            stretch.publish()
            age_hits(self.store)
        return stretch.days

    def plan(self):
        return make_plan(self.store, self.store.state.read())

    def table(self, name):
        """Flat, with dotted column names."""
        return flatten(
            scan_raw_hits(self.store) if name == "raw_hits" else self.store.tables.scan(name)
        ).collect()


def assert_same_tables(left, right, tables=DERIVED):
    for name in tables:
        frames = [project.table(name).drop("system.run_id", strict=False) for project in (left, right)]
        ordered = [
            frame.sort(sorted(frame.select(pl.exclude(pl.List(pl.String))).columns)) for frame in frames
        ]
        assert_frame_equal(*ordered, check_column_order=False, check_exact=True)

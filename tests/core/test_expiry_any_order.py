"""Whenever days expire, the tables that stay equal those of a store that kept everything."""

import io
import random
import tempfile
from datetime import datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given

from tests.core.checks import contents, ledger_of
from tests.core.paths import CORRECTION, REBUILD, forced
from tests.core.scenarios import CLIENTS, deal, draw_hits, draw_settings
from tests.core.test_any_order import SEEDS, examples
from tests.reference import DAY
from tests.support import DERIVED, Project, assert_same_tables
from usage_platform.deliveries import corrections, forgetting
from usage_platform.deliveries.expiry import expire
from usage_platform.deliveries.verification import verify
from usage_platform.pipeline.stored_audit import find_damage

LASTING = [name for name in DERIVED if name not in ("hits_all", "event_times")]


@examples(1)
@given(SEEDS)
def test_a_few_days(seed):
    play(seed, lengths=[3], most_files=2)


@pytest.mark.slow
@examples(3)
@given(SEEDS)
def test_more_days_and_files(seed):
    play(seed, lengths=[3, 5, 6], most_files=4)


@pytest.mark.slow
@examples(1)
@given(SEEDS)
def test_enough_weeks_for_retention(seed):
    play(seed, lengths=[17], most_files=2)


def play(seed, lengths, most_files):
    rng = random.Random(seed)
    settings, rules = draw_settings(rng)
    zone = ZoneInfo(rules.timezone)

    def day_of(hit):
        return hit["tstamp"].astimezone(zone).date()

    hits = draw_hits(rng, rules, rng.choice(lengths))
    people = _add_people(rng, hits)
    # Someone who stays keeps the first and the last day from moving when others are forgotten.
    hits += [{"client_id": "stays", "tstamp": each["tstamp"]} for each in hits if rng.random() < 0.02]
    for number, hit in enumerate(hits):
        hit["ip_address.raw"] = f"10.{number // 250}.{number % 250}.254"
        if hit.get("page.url.raw"):
            hit["page.url.raw"] += f"#hit-{number}-"
    files = deal(rng, hits, rng.randint(2, most_files))
    for file in files:
        times = [hit["tstamp"] for hit in file]
        file += [{"client_id": "stays", "tstamp": moment} for moment in (min(times), max(times))]

    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder, "expiring"), **settings, store={"keep_raw": "1 day"})
        twin = Project(Path(folder, "keeping"), **settings)
        for file in files:
            before = project.store.state.read().expiry.before
            with forced(CORRECTION):
                project.run(*file)
            if kept := [hit for hit in file if day_of(hit) >= before]:
                twin.deliver(*kept)
            if file is files[0] or rng.random() < 0.7:
                days = project.plan().days
                now = datetime.combine(rng.choice(days[len(days) // 2 :]) + DAY * 2, time(12), zone)
                with project.store.lock(print):
                    expire(project.store, is_confirmed=True, now=now)
            if people and (file is files[-1] or rng.random() < 0.6):
                person = people.pop()
                twin.run()
                for each in (project, twin):
                    forgetting.forget(each.store, forgetting.find_person(each.store, *person), print)
            if rng.random() < 0.2:
                corrections.reset(project.store, print)
            with forced(CORRECTION):
                project.run()
            ledger_of(project)
        with forced(REBUILD):
            twin.run()

        assert_same_tables(project, twin, LASTING)
        state = project.store.state.read()
        is_kept = pl.col("submission_date") >= state.expiry.before
        assert project.table("hits_all").height == twin.table("hits_all").filter(is_kept).height
        assert [record.counts["mau"] for _, record in sorted(state.days.items())] == [
            record.counts["mau"] for _, record in sorted(twin.store.state.read().days.items())
        ]
        assert verify(project.store, print) == []
        assert list(find_damage(project.store, state, state.expired_days)) == []

        expired = [hit for hit in hits if day_of(hit) < state.expiry.before]
        assert expired
        everything = text_of(project.folder / "warehouse", but=("sessions", "open_sessions"))
        assert [hit for hit in expired if hit["ip_address.raw"] in everything] == []
        assert [hit for hit in expired if hit.get("page.url.raw", "no url") in everything] == []
        assert "10.0." not in text_of(project.folder / "warehouse" / "sessions")


def _add_people(rng, hits):
    """Copies clients' hits for people who share no client or id, and returns how to name each."""
    people = []
    for name in ("first-person", "second-person"):
        for device, client in enumerate(rng.sample(CLIENTS, 2)):
            for number, hit in enumerate([hit for hit in hits if hit["client_id"] == client]):
                own = {field: value for field, value in hit.items() if not field.startswith("ids.")}
                login = {"ids.email": f"{name}@x"} if number % 3 == 0 else {}
                hits.append(own | login | {"client_id": f"{name}-{device}"})
        # Naming the clients too finds the same ones where the login stands only on trashed hits.
        people.append(([f"{name}-0", f"{name}-1"], [("email", f"{name}@x")]))
    return people


def text_of(folder, but=()):
    """All that the files under a folder hold, with Parquet unpacked."""
    return "".join(
        pl.read_parquet(io.BytesIO(content)).write_ndjson()
        if content.startswith(b"PAR1")
        else content.decode(errors="replace")
        for path, content in contents(folder).items()
        if path.parts[0] not in but
    )

"""However hits arrive, the tables equal those of one clean run and of the plain-Python reference.

USAGE_PLATFORM_EFFORT=20 tries twenty times as many examples.
"""

import os
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.core import own_tables
from tests.core.checks import assert_like_reference, assert_same_store, ledger_of
from tests.core.paths import CORRECTION, REBUILD, both_paths, forced
from tests.core.scenarios import deal, draw_hits, draw_settings
from tests.reference import DAY
from tests.support import Project
from usage_platform.deliveries import corrections, forgetting
from usage_platform.deliveries.intake import take_in
from usage_platform.pipeline import day_cache, overlap, plan
from usage_platform.store import files as stored_files
from usage_platform.store import pieces

EFFORT = int(os.environ.get("USAGE_PLATFORM_EFFORT", "1"))
SEEDS = st.integers(0, 2**32)


def examples(count):
    # A smaller seed is no simpler example, so there is nothing to shrink.
    return settings(
        max_examples=count * EFFORT, derandomize=True, database=None, deadline=None, phases=[Phase.generate]
    )


@pytest.mark.parametrize("path", [REBUILD, pytest.param(CORRECTION, marks=pytest.mark.slow)])
@examples(2)
@given(SEEDS)
def test_a_few_days(path, seed):
    play(seed, path, lengths=[2, 3, 5], most_files=5, shards=[None, None, None, 2, 3])


@pytest.mark.slow
@both_paths
@examples(1)
@given(SEEDS)
def test_enough_weeks_for_retention_and_full_bit_patterns(path, seed):
    play(seed, path, lengths=[24, 36], most_files=2, shards=[None] * 7 + [2])


def play(seed, path, lengths, most_files, shards):
    rng = random.Random(seed)
    given_settings, rules = draw_settings(rng)
    if rng.random() < 0.3:
        given_settings["tables"] = [own_tables.__file__]
    files = deal(rng, draw_hits(rng, rules, rng.choice(lengths)), rng.randint(2, most_files))
    with tempfile.TemporaryDirectory() as folder:
        clean = Project(Path(folder, "clean"), **given_settings)
        for file in files:
            clean.deliver(*file)
        clean.run()
        assert_like_reference(clean, files, rules)

        project = Project(Path(folder, "dealt"), **given_settings)
        with pytest.MonkeyPatch.context() as patch, forced(path):
            if rng.random() < 0.6:
                _treat_as_big(patch, rng)
            for file in files:
                project.configure(**given_settings, engine={"shards": rng.choice(shards)})
                project.deliver(*file)
                steps = [_run, _run, _run, _wait, _hold_back, _launch_single_days, _import_wrongly]
                rng.choice(steps)(project, rng, file)
                ledger_of(project)
            project.run()
            for step in rng.sample(
                [_come_late, _be_forgotten, _be_corrected], 2 if path == CORRECTION else 0
            ):
                step(project, rng, [hit for file in files for hit in file])
        assert_like_reference(project, files, rules)
        assert_same_store(project, clean)
        ledger = ledger_of(project)
        assert (replace(ledger, taken_in=ledger.taken_in - ledger.erased, erased=0), ledger.waiting) == (
            ledger_of(clean),
            0,
        )


def _treat_as_big(patch, rng):
    patch.setattr(day_cache, "MEMORY_ROWS", rng.choice([1, 8, 30]))
    patch.setattr(overlap, "OVERLAP_ROWS", rng.choice([5, 1000]))
    patch.setattr(pieces, "PIECE_ROWS", rng.choice([7, 20]))
    patch.setattr(stored_files, "FILE_ROWS", rng.choice([4, 30]))
    patch.setattr(plan, "STRETCH_DAYS", rng.choice([1, 3, 10]))


def _run(project, rng, file):
    project.run()


def _wait(project, rng, file):
    pass


def _hold_back(project, rng, file):
    """Runs with a start and an end date, so that hits wait on either side, and then lifts both."""
    unbounded = yaml.safe_load(project.config.file.read_text())
    start, end = sorted(rng.choice(file)["tstamp"].date() for _ in range(2))
    project.configure(**unbounded, task={"start_date": str(start), "end_date": str(end + DAY)})
    project.run()
    ledger_of(project)
    project.configure(**unbounded)


def _launch_single_days(project, rng, file):
    if rng.random() < 0.5:
        project.run()
    take_in(project.store, print)
    days = project.plan().days
    for day in rng.sample(days, min(2, len(days))):
        project.build([day])


def _import_wrongly(project, rng, file):
    """Some of the file's hits again, shifted to days within, before or after the others."""
    shift = DAY * rng.choice([-2, -1, 1, 2])
    chosen = rng.sample(file, min(6, len(file)))
    wrong = project.deliver(*(hit | {"tstamp": hit["tstamp"] + shift} for hit in chosen))
    project.run()
    found = corrections.find_deliveries(project.config, project.store.state.read(), [str(wrong)])
    corrections.withdraw(project.store, found, print)
    if rng.random() < 0.5:
        project.build([rng.choice(project.plan().days)])


def _stranger(rng, hits, count):
    """Hits of a new client that brings others' ids together, at moments when the store has hits."""
    return [
        rng.choice(hits) | {"client_id": "stranger", "tstamp": rng.choice(hits)["tstamp"]}
        for _ in range(count)
    ]


def _withdraw(project, *files):
    found = corrections.find_deliveries(project.config, project.store.state.read(), list(map(str, files)))
    corrections.withdraw(project.store, found, print)
    project.run()


def _come_late(project, rng, hits):
    """Some hits on other days, and a row that is sent again. Both are withdrawn."""
    moved = [rng.choice(hits) | {"tstamp": rng.choice(hits)["tstamp"]} for _ in range(2)]
    file = project.deliver(*moved, rng.choice(hits))
    project.run()
    ledger_of(project)
    _withdraw(project, file)


def _be_forgotten(project, rng, hits):
    project.run(*_stranger(rng, hits, 4))
    forgetting.forget(
        project.store, forgetting.find_person(project.store, ["stranger"], [], everyone=True), print
    )
    project.run()


def _be_corrected(project, rng, hits):
    """A file comes again with one row changed, and then both versions are withdrawn."""
    rows = [
        hit | {"client_id": "corrected", "hit_id": f"c{n}"} for n, hit in enumerate(_stranger(rng, hits, 5))
    ]
    file = project.deliver(*rows)
    project.run()
    project.deliver(rows[0] | {"client_id": rng.choice(hits)["client_id"]}, *rows[1:]).replace(file)
    project.run()
    ledger_of(project)
    state = project.store.state.read()
    _withdraw(project, *(key for key, each in state.deliveries.items() if each.name.endswith(file.name)))

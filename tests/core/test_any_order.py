"""However hits arrive, the tables equal those of one clean run and of the plain-Python reference.

USAGE_PLATFORM_EFFORT=20 tries twenty times as many examples.
"""

import os
import random
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.core.checks import assert_like_reference, ledger_of
from tests.core.scenarios import deal, draw_hits, draw_settings
from tests.reference import DAY
from tests.support import Project, assert_same_tables
from usage_platform.deliveries import corrections
from usage_platform.deliveries.intake import take_in
from usage_platform.pipeline import day_cache, overlap, plan
from usage_platform.store import pieces

EFFORT = int(os.environ.get("USAGE_PLATFORM_EFFORT", "1"))
SEEDS = st.integers(0, 2**32)


def examples(count):
    # A smaller seed is no simpler example, so there is nothing to shrink.
    return settings(
        max_examples=count * EFFORT, derandomize=True, database=None, deadline=None, phases=[Phase.generate]
    )


@examples(4)
@given(SEEDS)
def test_a_few_days(seed):
    play(seed, lengths=[2, 3, 5], most_files=5, shards=[None, None, None, 2, 3])


@examples(1)
@given(SEEDS)
def test_enough_weeks_for_retention_and_full_bit_patterns(seed):
    play(seed, lengths=[24, 36], most_files=2, shards=[None] * 7 + [2])


def play(seed, lengths, most_files, shards):
    rng = random.Random(seed)
    given_settings, rules = draw_settings(rng)
    files = deal(rng, draw_hits(rng, rules, rng.choice(lengths)), rng.randint(2, most_files))
    with tempfile.TemporaryDirectory() as folder:
        clean = Project(Path(folder, "clean"), **given_settings)
        for file in files:
            clean.deliver(*file)
        clean.run()
        assert_like_reference(clean, files, rules)

        project = Project(Path(folder, "dealt"), **given_settings)
        with pytest.MonkeyPatch.context() as patch:
            if rng.random() < 0.6:
                _treat_as_big(patch, rng)
            for file in files:
                project.configure(**given_settings, engine={"shards": rng.choice(shards)})
                project.deliver(*file)
                steps = [_run, _run, _run, _wait, _hold_back, _launch_single_days, _import_wrongly]
                rng.choice(steps)(project, rng, file)
                ledger_of(project)
            project.run()
        assert_like_reference(project, files, rules)
        assert_same_tables(project, clean)
        ledger = ledger_of(project)
        assert (ledger, ledger.waiting) == (ledger_of(clean), 0)


def _treat_as_big(patch, rng):
    patch.setattr(day_cache, "MEMORY_ROWS", rng.choice([1, 8, 30]))
    patch.setattr(overlap, "OVERLAP_ROWS", rng.choice([5, 1000]))
    patch.setattr(pieces, "PIECE_ROWS", rng.choice([7, 20]))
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

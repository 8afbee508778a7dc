"""A write that fails leaves the old day in place, and the next run mends everything."""

import errno
import itertools
from functools import partial

import pytest

from tests.core.failures import assert_mended, assert_whole_days, before_each_write, copy_of, in_view
from tests.support import hit
from usage_platform.core.errors import StoreError


@pytest.mark.slow
def test_each_write_of_a_run_fails_in_turn(project, tmp_path):
    project.run(hit("a", 1, "10:00"), {"client_id": "a"})
    project.deliver(hit("a", 1, "10:20"), hit("b", 1), {"client_id": "b"})
    before, clean = in_view(project), copy_of(project, tmp_path / "clean")
    writes = []
    with before_each_write(lambda: writes.append(1)):
        clean.run()
    after = in_view(clean)
    assert len(writes) > len(after)

    def fail_at(chosen, numbers):
        if next(numbers) == chosen:
            raise OSError(errno.ENOSPC, "No space left on device")

    failures = 0
    for chosen in range(len(writes)):
        trial = copy_of(project, tmp_path / str(chosen))
        try:
            with before_each_write(partial(fail_at, chosen, itertools.count())):
                trial.run()
        except StoreError as error:
            assert "Make room" in str(error)
            failures += 1
        assert assert_whole_days(trial, before, after).keys() == before.keys()
        trial.run()
        assert_mended(trial, after)
    assert failures > len(after)

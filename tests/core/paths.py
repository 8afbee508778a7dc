"""Forces stale days down one path, and watches which they take."""

import math
from contextlib import contextmanager

import pytest

from usage_platform.pipeline import correction, touched
from usage_platform.pipeline.stretch import Stretch

CORRECTION, REBUILD = "correction", "rebuild"
both_paths = pytest.mark.parametrize("path", [CORRECTION, REBUILD])


@contextmanager
def forced(path=None):
    """Yields a list that gains the path of each published stretch. Without `path`, the plan chooses."""
    taken, publish = [], Stretch.publish

    def watched(stretch):
        taken.append(REBUILD if stretch.corrected_clients is None else CORRECTION)
        return publish(stretch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stretch, "publish", watched)
        if path:
            patch.setattr(touched, "relative_cost", lambda *_: 0 if path == CORRECTION else math.inf)
            # A fault of the correction must not hide behind the rebuild that follows it.
            patch.setattr(correction, "_SIGNS_OF_DAMAGE", ())
        yield taken

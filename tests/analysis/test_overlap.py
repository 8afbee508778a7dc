"""Work that an analysis does in other threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from usage_platform.analysis import funnel, levels
from usage_platform.analysis.history import History
from usage_platform.core.errors import UsageError


def test_threads_that_ask_together_share_one_search_for_the_users(project, monkeypatch):
    def slow_search(history):
        time.sleep(0.05)
        return object()

    monkeypatch.setattr(levels, "_people", slow_search)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(levels.users_at, ["profile"] * 2, [History(project.config)] * 2)
    assert first is second


def test_a_refused_funnel_leaves_no_thread_reading(project):
    before = set(threading.enumerate())
    with pytest.raises(UsageError, match="nope") as refusal:
        funnel(["pageview", "pageview"], by="nope", config=project.config)
    # Its traceback keeps the reader alive, as it does in a notebook.
    assert refusal.traceback
    assert set(threading.enumerate()) <= before

"""The fuzzer's checks, on the inputs that it starts from and on those that once broke them."""

import pytest

from tests.sources.fuzz import TARGETS

SEEDS = [(target, seed.encode()) for target, (_, seeds) in TARGETS.items() for seed in seeds]
FOUND = [
    ("times", b"1769860800\n003485634624118766896"),
    ("times", b"1769860800\n+1769860800"),
    ("combined", '::1 - zoë-é [31/Jan/2026:12:00:00 +0000] "GET /é HTTP/1.1" 200 1\néé] "é'.encode()),
    ("json", b'{"a":{"b":1,"b":2,"B":3}}'),
    ("json", b":1.50" + b"[" * 70),
    ("logs", b'x^\n::1 - - [31/Jan/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 1'),
]


@pytest.mark.parametrize(("target", "content"), SEEDS + FOUND)
def test_a_check_of_the_fuzzer_holds(target, content):
    check, _ = TARGETS[target]
    check(content)

import json
import random
from datetime import date

import polars as pl
import pytest

from tests.support import SHARED, needs_shared_data
from usage_platform.analysis import bits28
from usage_platform.core.errors import UsageError


def call(function, first, *rest):
    return pl.DataFrame({"x": [first]}).select(getattr(bits28, function)("x", *rest)).to_series().to_list()[0]


def holds(result, expected):
    """The published cases name only some fields of a record."""
    if isinstance(expected, dict):
        return all(holds(result[name], value) for name, value in expected.items())
    return result == expected


@needs_shared_data
def test_mozillas_cases():
    cases = json.loads((SHARED / "mozilla" / "bits28_vectors.json").read_text())
    public = [case for case in cases if case["function"].startswith("bits28.")]
    assert public
    for case in public:
        first, *rest = case["args"]
        rest = [date.fromisoformat(each) if isinstance(each, str) else each for each in rest]
        result = call(case["function"].removeprefix("bits28."), first, *rest)
        assert holds(json.loads(json.dumps(result, default=str)), case["expected"]), case


def test_random_patterns_agree_with_their_digits():
    rng, day = random.Random(4), date(2026, 1, 28)
    patterns = [0, 1, 2**28 - 1, *(rng.getrandbits(28) & rng.getrandbits(28) for _ in range(50))]
    frame = pl.DataFrame({"bits": pl.Series(patterns, dtype=pl.Int32), "submission_date": day}).select(
        "bits",
        digits=bits28.to_string("bits"),
        again=bits28.from_string(bits28.to_string("bits")),
        dates=bits28.to_dates("bits"),
        since=bits28.days_since_seen("bits"),
        week=bits28.range("bits", -13, 7),
        weeks=bits28.retention("bits").struct.field("day_27"),
    )
    for bits, digits, again, dates, since, week, weeks in frame.rows():
        assert (digits, again, week) == (f"{bits:028b}", bits, int(digits[14:21], 2))
        assert dates == [date(2026, 1, place + 1) for place, digit in enumerate(digits) if digit == "1"]
        assert since == (digits[::-1].index("1") if bits else None)
        assert [weeks[f"active_in_week_{n}"] for n in range(4)] == [
            "1" in digits[7 * n :][:7] for n in range(4)
        ]


@pytest.mark.parametrize("function", ["to_string", "days_since_seen"])
def test_null_gives_null(function):
    assert call(function, None) is None


@pytest.mark.parametrize("digits", ["", "102", "-1", "1" * 29])
def test_from_string_takes_only_binary_digits(digits):
    with pytest.raises(pl.exceptions.PolarsError, match="binary digits"):
        call("from_string", digits)


@pytest.mark.parametrize("bounds", [(1, 1), (-5, 7), (-5, -1)])
def test_a_range_cannot_reach_into_the_future(bounds):
    with pytest.raises(UsageError, match="does not fit"):
        bits28.active_in_range("bits", *bounds)

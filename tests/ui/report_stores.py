"""Stores on which a report can mislead or overflow. Each function builds one in a folder."""

import random
from datetime import timedelta

from typer.testing import CliRunner

from tests.support import Project, hit
from usage_platform.cli import make_app

OFFER = "spring-sale-2026-newsletter-for-existing-customers-of-the-northern-region-"
HOSTILE = "</td></svg><script>document.title = 'run'</script>'\" --x"


def view(client, day, path="/", **fields):
    return hit(client, day, event="pageview", page__url__raw=f"https://example.com{path}", **fields)


def demo(folder):
    assert CliRunner().invoke(make_app(), ["demo", str(folder)], catch_exceptions=False).exit_code == 0


def three_days(folder):
    Project(folder).run(*(view(f"c{day}-{n}", day) for day in (1, 2, 3) for n in range(40)))


def shrinking(folder):
    """Every day has other users than the one before, and fewer, so a part window would climb."""
    Project(folder).run(*(view(f"c{day}-{n}", day) for day in range(1, 29) for n in range(60 - day)))


def hundreds_of_values(folder):
    """16 days of people. A tenth have an OS on which 9 of 200 come back."""
    hits = []
    for n in range(2000):
        is_weak, day = n % 10 == 0, n % 3 + 1
        fields = {
            "ids__user_id": f"user-{n}",
            "user_agent__os": "Weak" if is_weak else f"OS {n % 5}",
            "properties__offer": HOSTILE if n < 100 else f"{OFFER}{n % 400 if n % 2 else n % 20}",
        }
        hits.append(view(f"c{n}", day, **fields))
        if n < 90 if is_weak else n % 9 < 4:
            hits.append(view(f"phone{n}", day + 7 + n % 7, f"/{OFFER * 2}{n % 300}", **fields))
            hits.append(hit(f"phone{n}", day + 7 + n % 7, "12:01", event=HOSTILE, revenue=98765.43, **fields))
    project = Project(
        folder,
        load={"stitching": [{"key": "user_id"}]},
        analysis={"level": "profile"},
        clients={"dimensions": ["properties.offer"]},
        retention={"by": ["os", "offer"]},
        report={"funnels": {HOSTILE: {"steps": ["pageview", HOSTILE], "window": "12d", "by": "offer"}}},
    )
    project.run(*hits)


def two_years(folder):
    rng = random.Random(2)
    hits = [
        view(f"c{first}", day, revenue=rng.choice([None, 1234.5]), user_agent__os=["Linux", "iOS"][first % 2])
        for first in range(1, 731)
        for day in range(first, min(first + 400, 731))
        if day == first or rng.random() < 1 / (day - first + 4)
    ]
    # The tests' calendar begins too late for so many days.
    hits = [each | {"tstamp": each["tstamp"] - timedelta(730)} for each in hits]
    Project(folder, retention={"weeks": 12}, week_start="sunday").run(*hits)


# The slowest first.
STORES = {build.__name__: build for build in (two_years, demo, three_days, shrinking, hundreds_of_values)}

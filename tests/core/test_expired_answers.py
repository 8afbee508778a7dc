"""What the analyses answer once old hits have expired."""

import re
from datetime import date

import pytest

from tests.analysis.test_questions import HITS, SETTINGS
from tests.support import at, hit
from usage_platform.analysis import revenue


@pytest.mark.slow
def test_expired_days_keep_their_revenue_and_channels_and_name_the_hits_that_are_gone(project, cli):
    project.configure(**SETTINGS)
    project.run(*HITS, hit("server", 40, event="Paid (yearly)", revenue=7, ids__user_id="ann"))
    before = revenue(by="first_source", config=project.config)
    project.configure(**SETTINGS, store={"keep_raw": f"{(date.today() - at(20).date()).days} days"})
    assert cli("run", "--yes").code == 0
    assert revenue(by="first_source", config=project.config).equals(before)
    credited = cli("attribution", "Paid (yearly)", "--window", "60d", "--model", "first")
    assert re.search(r"Paid Search +1.0 +7.0", credited.out)
    for result in (credited, cli("query", "SELECT COUNT(*) FROM page_views")):
        assert re.search(r"lacks the hits of \d+ days, 2026-03-02 to 2026-03-2", result.err)
    assert "expired" in cli("pages").err
    assert "expired" in cli("pages", "--to", "2026-03-05").err

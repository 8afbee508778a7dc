"""The analyses and their views give the same on BigQuery as on the local store."""

import pytest
from polars.testing import assert_frame_equal

from tests.analysis.test_questions import BY_OWNER, HITS, SETTINGS
from usage_platform.analysis import active_users, attribution, experiment, funnel, pages, query, revenue


@pytest.mark.bigquery
def test_bigquery_gives_the_local_answers(local, remote):
    def answers(project):
        (project.folder / "crm.csv").write_text("account_id,owner\n007,Ann\n")
        project.run(*HITS)
        config = project.config
        by_first_event = {"exposure": "NOT is_passive", "branch": "event", "window": "1d"}
        return [
            revenue(unit="day", by="first_source", config=config),
            revenue(unit="day", config=config),
            attribution("revenue > 0", model="linear", level="account", config=config),
            funnel(["pageview", "Paid (yearly)"], window="1d", by="plan", config=config),
            funnel(["pageview", "pageview"], window="session", level="account", by="os", config=config),
            experiment(["revenue", "days_active"], **by_first_event, config=config),
            pages(by="os", config=config),
            active_users(level="account", config=config),
            query("SELECT * FROM people ORDER BY profile_id", config),
            query("SELECT * FROM page_views ORDER BY tstamp", config),
            query(BY_OWNER, config),
        ]

    settings = SETTINGS | {"clients": {"dimensions": ["properties.plan"]}}
    for here, there in zip(answers(local(**settings)), answers(remote(**settings)), strict=True):
        assert here.height
        assert_frame_equal(here, there)

"""Each maker's export of one story gives its true figures, with nothing but `init` and `run`."""

from datetime import date, timedelta

import polars as pl
import pytest
import yaml

from usage_platform.analysis import active_users, attribution, experiment, funnel, pages, query, retention
from usage_platform.analysis import revenue as revenue_by_cohort
from usage_platform.sample import truth
from usage_platform.sample.exports import write_export
from usage_platform.sample.story import tell_story
from usage_platform.sample.world import RATES

pytestmark = pytest.mark.filterwarnings("ignore:Revenue leaves out", "ignore:Built under other settings")
FORMATS = ("ga4", "snowplow", "posthog", "mixpanel", "amplitude")
SIGNUP = ["Signup Started", "Signed Up", "Note Created"]
# What each maker calls the funnel's first steps, an exposure, and its branch.
NAMES = {
    "segment": (SIGNUP, "Experiment Viewed", "variation_name"),
    "ga4": (["signup_started", "sign_up", "note_created"], "experiment_viewed", "variant_id"),
    "snowplow": (["signup_started", "signed_up", "note_created"], "experiment_viewed", "se_label"),
    "posthog": (SIGNUP, "$feature_flag_called", "$feature_flag_response"),
    "mixpanel": (SIGNUP, "$experiment_started", "Variant name"),
    "amplitude": (SIGNUP, "$exposure", "variant"),
}


@pytest.fixture(scope="module")
def story():
    return tell_story(date(2026, 5, 10), days=21, seed=1, size=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["segment", *FORMATS])
def test_an_export_gives_the_truth(story, format, project, cli):
    write_export(story, format, project.folder / "export")
    settings = project.folder / "usage.yaml"
    settings.unlink()
    assert cli("init", "export").code == 0
    project.reload()
    ran = cli("run")
    assert ran.code == 0, ran.err
    since = f"'{story.first_day}'"

    people = query(f"""
        SELECT COUNT(DISTINCT profile_id) FROM clients_daily JOIN client_profiles USING (client_id)
        WHERE submission_date >= {since}""")
    assert people.item() == truth.people(story)

    daily = active_users(start=story.first_day).select("submission_date", "dau")
    assert daily.rows() == truth.daily_active(story).rows()

    weeks = (
        retention(anchor="first-seen", start=story.first_day)
        .group_by("period")
        .agg(pl.sum("total", "retained"))
    )
    assert weeks.sort("period").rows() == truth.retention(story).rows()

    channels = query(f"SELECT channel_group, COUNT(*) FROM sessions WHERE session_date >= {since} GROUP BY 1")
    assert dict(channels.rows()) == truth.channels(story)

    accounts = active_users(start=story.first_day, level="account").select("submission_date", "dau")
    assert accounts.rows() == truth.daily_accounts(story).rows()

    viewed = pages(start=story.first_day).select(pl.col("path").fill_null(""), "views")
    assert dict(viewed.rows()) == truth.pages(story, opening_is_screen=format in ("ga4", "snowplow"))

    def revenue():
        return [query(f"SELECT SUM(revenue) FROM {table}").item() for table in ("sessions", "passive_daily")]

    def dollars(amounts):
        return pytest.approx([amounts.filter(is_from_server=side)["dollars"].sum() for side in (False, True)])

    # Only GA4 delivers its amounts converted. For the others, no export can know the rates.
    if format != "ga4":
        assert revenue() == dollars(truth.revenue(story).filter(currency="USD"))
        assert "no rate" in ran.out + ran.err
        given = yaml.safe_load(settings.read_text())
        given["revenue"]["rates"] = RATES
        project.configure(**given)
        assert cli("redo", story.first_day).code == 0
    assert revenue() == dollars(truth.revenue(story))

    for model in ("first", "last"):
        credited = attribution("revenue > 0 AND NOT is_passive", model=model).rows()
        assert {row[0]: pytest.approx(row[1:]) for row in credited} == truth.purchases(story, model)
    first_weeks = revenue_by_cohort(unit="week", periods=0, start=story.first_day)
    assert first_weeks["revenue"].sum() == pytest.approx(truth.first_week_revenue(story))

    steps, exposure, branch = NAMES[format]
    purchase, week = "revenue > 0 AND NOT is_passive", timedelta(7)
    assert funnel([*steps, purchase])["users"].to_list() == truth.signup_funnel(story, week)
    found = experiment([purchase, "revenue"], exposure=exposure, branch=branch, window=week)
    means = found.pivot("metric", index=["branch", "total"], values="mean")
    assert means.rows() == list(map(pytest.approx, truth.branches(story, week).rows()))

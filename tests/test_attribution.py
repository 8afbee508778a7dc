import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from usage_platform.tables.attribution import (
    CAMPAIGN_FIELDS,
    CHANNEL_GROUPS,
    DIRECT,
    attribute,
    campaign_fields,
)

SHOP = "https://shop.example.co.uk/a"
NOWHERE = (DIRECT, "(none)", None, "Direct")


def origins(entries, own=()):
    frame = pl.DataFrame(entries, {"entry_url": pl.String, "referrer": pl.String}, orient="row")
    return attribute(frame.with_columns(_campaign_fields=None), own).rows()


CASES = {
    (None, None): NOWHERE,
    (SHOP + "?page=2", ""): NOWHERE,
    (SHOP, "https://WWW.example.co.uk:8080/b"): NOWHERE,
    ("shop.example.co.uk/a/b", "https://example.co.uk"): NOWHERE,
    (SHOP, "/b"): NOWHERE,
    (SHOP, "https://www.paypal.com/checkout"): NOWHERE,
    (SHOP, "https://checkout.stripe.com/"): NOWHERE,
    (SHOP, "https://other.co.uk/?utm_source=x"): ("other.co.uk", "referral", None, "Referral"),
    ("https://me.github.io/", "https://you.github.io/"): ("you.github.io", "referral", None, "Referral"),
    ("/a/b.example/c", "https://b.example/"): ("b.example", "referral", None, "Referral"),
    (None, "https://www.google.co.jp/"): ("google", "organic", None, "Organic Search"),
    (SHOP, "https://uk.search.yahoo.com/"): ("yahoo", "organic", None, "Organic Search"),
    (SHOP, "android-app://com.google.android.googlequicksearchbox/"): (
        "google",
        "organic",
        None,
        "Organic Search",
    ),
    (SHOP, "https://docs.google.com/"): ("docs.google.com", "referral", None, "Referral"),
    (SHOP, "https://google.evil.example/"): ("google.evil.example", "referral", None, "Referral"),
    (SHOP, "https://mail.google.com/"): ("mail.google.com", "email", None, "Email"),
    (SHOP, "https://l.facebook.com/"): ("l.facebook.com", "referral", None, "Organic Social"),
    (SHOP, "https://www.youtube.com/"): ("youtube.com", "referral", None, "Organic Video"),
    (SHOP, "https://www.amazon.de/"): ("amazon.de", "referral", None, "Organic Shopping"),
    (SHOP + "?gclid=1", "https://www.google.com/"): ("google", "cpc", None, "Paid Search"),
    (SHOP + "?msclkid=1&utm_campaign=x", None): ("bing", "cpc", "x", "Paid Search"),
    (SHOP + "?fbclid=1", None): ("facebook", "social", None, "Organic Social"),
    (SHOP + "?UTM_Source=News&utm_medium=E-Mail&utm_campaign=%C3%89t%C3%A9+1#top", "https://t.co/"): (
        "news",
        "e-mail",
        "Été 1",
        "Email",
    ),
    (SHOP + "#/home?utm_source=partner", None): ("partner", "(not set)", None, "Unassigned"),
    (SHOP + "?utm_source=&not_utm_medium=cpc", None): NOWHERE,
}


def test_each_entry_gets_its_own_origin_in_order():
    assert dict(zip(CASES, origins(list(CASES)), strict=True)) == CASES


@pytest.mark.parametrize(
    ("source", "medium", "campaign", "group"),
    [
        ("google", "cpc", "cross-network-1", "Cross-network"),
        ("google", "cpc", "Shopping", "Paid Shopping"),
        ("google", "cpc", "workshop", "Paid Search"),
        ("instagram", "paid_social", "", "Paid Social"),
        ("youtube", "cpv", "", "Paid Video"),
        ("network", "cpm", "", "Display"),
        ("network", "retargeting", "", "Paid Other"),
        ("partner", "affiliate", "", "Affiliates"),
        ("radio", "audio", "", "Audio"),
        ("sms", "text", "", "SMS"),
        ("app", "web_push", "", "Mobile Push Notifications"),
    ],
)
def test_channel_rules(source, medium, campaign, group):
    url = f"{SHOP}?utm_source={source}&utm_medium={medium}&utm_campaign={campaign}"
    assert origins([(url, None)]) == [(source, medium, campaign or None, group)]


@pytest.mark.parametrize(
    ("group", "hosts"),
    {
        "AI Assistant": "chatgpt.com gemini.google.com www.perplexity.ai claude.ai com.openai.chatgpt",
        "Organic Search": "r.duckduckgo.com images.google.co.uk cn.bing.com r.search.yahoo.com m.baidu.com",
        "Referral": "aws.amazon.com search.google.com finance.yahoo.com google.github.io ig.com www.okta.com "
        "auth0.com admin.shopify.com developers.facebook.com notgoogle.com openai.com",
        "Direct": "acme.okta.com acme.eu.auth0.com accounts.youtube.com accounts.google.de pay.amazon.co.uk",
        "Organic Shopping": "smile.amazon.co.uk shopping.google.com shopping.yahoo.co.jp",
        "Email": "mail.yahoo.co.jp outlook.live.com",
    }.items(),
)
def test_a_site_counts_by_its_subdomain(group, hosts):
    found = origins([(SHOP, f"https://{host}/") for host in hosts.split()])
    assert dict(zip(hosts.split(), (row[3] for row in found), strict=True)) == dict.fromkeys(
        hosts.split(), group
    )


GOOGLE, NEWS = "https://www.google.com/", ("News", "Email", "July", None)


@pytest.mark.parametrize(
    ("url", "referrer", "fields", "origin"),
    [
        (None, None, NEWS, ("news", "email", "July", "Email")),
        (SHOP, GOOGLE, NEWS, ("news", "email", "July", "Email")),
        (SHOP + "?fbclid=1", None, NEWS, ("news", "email", "July", "Email")),
        (SHOP + "?gclid=1", None, NEWS, ("google", "cpc", None, "Paid Search")),
        (SHOP + "?utm_source=chatgpt.com", None, NEWS, ("chatgpt.com", "(not set)", None, "AI Assistant")),
        (SHOP, GOOGLE, (None, None, None, "gclid"), ("google", "cpc", None, "Paid Search")),
        (
            SHOP + "?fbclid=1",
            "https://l.instagram.com/",
            (None,) * 4,
            ("instagram", "social", None, "Organic Social"),
        ),
        # GA4 fills its fields from the referrer too.
        (SHOP, None, ("google", "organic", "(organic)", None), ("google", "organic", None, "Organic Search")),
        (SHOP, GOOGLE, ("google", "organic", "(organic)", "gclid"), ("google", "cpc", None, "Paid Search")),
        (SHOP, None, ("paypal.com", "referral", "(referral)", None), NOWHERE),
        (None, None, ("t.co", "referral", "(referral)", None), ("t.co", "referral", None, "Organic Social")),
    ],
)
def test_campaign_fields_come_after_the_urls_tags_and_before_the_referrer(url, referrer, fields, origin):
    schema = dict.fromkeys(("entry_url", "referrer", *CAMPAIGN_FIELDS), pl.String)
    entry = pl.DataFrame([(url, referrer, *fields)], schema, orient="row").with_columns(campaign_fields())
    assert attribute(entry, ()).rows() == [origin]


def test_own_domains_cover_their_subdomains_only():
    found = origins(
        [(SHOP, "https://help.brand.com/"), (SHOP, "https://notbrand.com/")], ["https://www.Brand.com/"]
    )
    assert [source for source, *_ in found] == [DIRECT, "notbrand.com"]


URLS = st.none() | st.lists(
    st.sampled_from([*"/?&=#.%@:é ", "https://", "a.com", "utm_source", "gclid"])
).map("".join)


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(URLS, URLS)))
def test_any_text_gets_a_channel(entries):
    found = origins(entries)
    assert len(found) == len(entries)
    assert all(source and medium and group in CHANNEL_GROUPS for source, medium, _, group in found)

"""The fixed facts of the story: a notes app with a website, its devices, prices and ways in."""

import numpy as np
import polars as pl

HOST = "www.example.com"
SITE = f"https://{HOST}"
OLD_HANDS = 800
NEWCOMERS_A_DAY = 60

# The planted truths of the signup funnel and of the A/B test, which starts at signup.
STARTS_SIGNUP, FINISHES_SIGNUP, WRITES_A_NOTE = 0.6, 0.7, 0.75
EXPERIMENT = "onboarding"
BUYS_AFTER_A_NOTE = {"control": 0.2, "guided_tour": 0.32}
FORMS_A_HABIT = {"control": 0.2, "guided_tour": 0.28}

# What one unit is worth in US dollars.
RATES = {"USD": 1.0, "EUR": 1.08, "GBP": 1.25, "JPY": 0.0068}
PRICES = {
    "pro": {"USD": 9.0, "EUR": 8.5, "GBP": 7.5, "JPY": 1300.0},
    "team": {"USD": 29.0, "EUR": 27.0, "GBP": 24.0, "JPY": 4200.0},
}
COUNTRIES = pl.DataFrame(
    [
        ("US", "United States", -6, "USD", 34),
        ("DE", "Germany", 1, "EUR", 16),
        ("GB", "United Kingdom", 0, "GBP", 13),
        ("IN", "India", 5, "USD", 11),
        ("NL", "Netherlands", 1, "EUR", 9),
        ("BR", "Brazil", -3, "USD", 9),
        ("JP", "Japan", 9, "JPY", 8),
    ],
    schema=["country", "country_name", "utc_offset", "currency", "weight"],
    orient="row",
)

_WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
_CHROME = f"{_WEBKIT} Chrome/136.0.0.0"
_SAFARI = "AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.4"
_FIREFOX = "rv:138.0) Gecko/20100101 Firefox/138.0"
_WINDOWS = "Mozilla/5.0 (Windows NT 10.0; Win64; x64"
_MAC = "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7)"
_IOS = f"OS 18_4 like Mac OS X) {_SAFARI} Mobile/15E148 Safari/604.1"
_ANDROID = "Mozilla/5.0 (Linux; Android 10; K)"


def _devices(*rows: tuple[str, str | None, str | None, str | None, int]) -> pl.DataFrame:
    schema = dict.fromkeys(("agent", "os", "browser", "form"), pl.String) | {"weight": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row")


BROWSERS = _devices(
    (f"{_WINDOWS}) {_CHROME} Safari/537.36", "Windows", "Chrome", "desktop", 26),
    (f"{_WINDOWS}) {_CHROME} Safari/537.36 Edg/136.0.0.0", "Windows", "Edge", "desktop", 9),
    (f"{_WINDOWS}; {_FIREFOX}", "Windows", "Firefox", "desktop", 6),
    (f"{_MAC} {_CHROME} Safari/537.36", "Mac OS X", "Chrome", "desktop", 13),
    (f"{_MAC} {_SAFARI} Safari/605.1.15", "Mac OS X", "Safari", "desktop", 11),
    (f"Mozilla/5.0 (X11; Linux x86_64; {_FIREFOX}", "Linux", "Firefox", "desktop", 7),
    (f"{_ANDROID} {_CHROME} Mobile Safari/537.36", "Android", "Chrome", "mobile", 14),
    (f"Mozilla/5.0 (iPhone; CPU iPhone {_IOS}", "iOS", "Safari", "mobile", 12),
    (f"Mozilla/5.0 (iPad; CPU {_IOS}", "iOS", "Safari", "tablet", 2),
)
APPS = _devices(
    ("Notes/310 CFNetwork/3826.500.111 Darwin/24.4.0", "iOS", None, "mobile", 1),
    ("Dalvik/2.1.0 (Linux; U; Android 15; Pixel 8 Build/AP4A.250205.002)", "Android", None, "mobile", 1),
)
CRAWLERS = _devices(
    ("Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)", None, None, None, 6),
    ("Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)", None, None, None, 3),
    ("Mozilla/5.0 (compatible; AhrefsBot/7.0; +http://ahrefs.com/robot/)", None, None, None, 1),
)
TEST_ROBOT = _devices(
    (f"Mozilla/5.0 (X11; Linux x86_64) {_WEBKIT} HeadlessChrome/136.0.0.0", "Linux", "Chrome", "desktop", 1)
)

# Each of these maps a value to its weight.
PAGES = {
    "/notes": 40,
    "/notes/edit": 25,
    "/search": 12,
    "/shared": 9,
    "/settings": 5,
    "/pricing": 5,
    "/help": 4,
}
LANDING_PAGES = {"/": 55, "/pricing": 15, "/blog/better-meeting-notes": 18, "/templates": 12}
RELEASE_CHANNELS = {"release": 86, "beta": 10, "nightly": 4}

_GOOGLE, _INSTAGRAM = "https://www.google.com/", "https://l.instagram.com/"
_UNTAGGED = (None, None, None)
# Each way in, with the channel that a marketer would credit, and its weight for three kinds of visit.
ARRIVALS = pl.DataFrame(
    [
        ("Direct", None, None, *_UNTAGGED, 16, 68, 92),
        ("Direct", "https://acme.okta.com/", None, *_UNTAGGED, 0, 4, 0),
        ("Organic Search", _GOOGLE, None, *_UNTAGGED, 26, 10, 0),
        ("Organic Search", "https://duckduckgo.com/", None, *_UNTAGGED, 4, 1, 0),
        ("AI Assistant", "https://chatgpt.com/", None, "chatgpt.com", None, None, 4, 1, 0),
        ("AI Assistant", "https://www.perplexity.ai/", None, *_UNTAGGED, 2, 1, 0),
        ("Organic Social", "https://www.reddit.com/", None, *_UNTAGGED, 5, 1, 0),
        ("Organic Social", _INSTAGRAM, "fbclid", *_UNTAGGED, 3, 1, 0),
        ("Organic Video", "https://www.youtube.com/", None, *_UNTAGGED, 4, 1, 0),
        ("Referral", "https://blog.example.org/tools-we-like", None, *_UNTAGGED, 9, 2, 0),
        ("Paid Search", _GOOGLE, None, "google", "cpc", "notes_app", 9, 1, 0),
        ("Paid Search", _GOOGLE, "gclid", *_UNTAGGED, 8, 1, 0),
        ("Paid Social", _INSTAGRAM, None, "instagram", "paid_social", "launch", 9, 1, 0),
        ("Email", None, None, "newsletter", "email", "weekly_tips", 1, 7, 8),
    ],
    schema=[
        *("channel", "referrer", "click", "utm_source", "utm_medium", "utm_campaign"),
        *("weight_first", "weight_later", "weight_app"),
    ],
    orient="row",
)
# Monday first. People who use the app for work all but vanish at the weekend.
WORK_WEEK = np.array([1.0, 1.0, 1.0, 0.97, 0.85, 0.08, 0.1])
HOME_WEEK = np.array([0.9, 0.9, 0.9, 0.9, 0.85, 0.9, 1.0])

"""GA4's default channel rules, and the click ids that they refer to."""

import re

DIRECT = "(direct)"
NO_MEDIUM = "(none)"
NOT_SET = "(not set)"

CHANNEL_GROUPS = (
    *("Direct", "Cross-network", "Paid Shopping", "Paid Search", "Paid Social", "Paid Video", "Display"),
    *("Paid Other", "AI Assistant", "Organic Shopping", "Organic Social", "Organic Video", "Organic Search"),
    *("Referral", "Email", "Affiliates", "Audio", "SMS", "Mobile Push Notifications", "Unassigned"),
)

# Parameter that an ad network adds to its links -> source and medium. Facebook adds `fbclid` to every
# outgoing link, paid or not.
CLICK_IDS = {
    "gclid": ("google", "cpc"),
    "gbraid": ("google", "cpc"),
    "wbraid": ("google", "cpc"),
    "dclid": ("google", "display"),
    "msclkid": ("bing", "cpc"),
    "yclid": ("yandex", "cpc"),
    "ttclid": ("tiktok", "cpc"),
    "twclid": ("twitter", "cpc"),
    "li_fat_id": ("linkedin", "cpc"),
    "rdt_cid": ("reddit", "cpc"),
    "sccid": ("snapchat", "cpc"),
    "fbclid": ("facebook", "social"),
}

_PAID_MEDIUM = re.compile(r".*cp.*|ppc|retargeting|paid.*")
_SHOPPING_CAMPAIGN = re.compile(r"(^|[^a-df-z])shop|shopping")
_EMAIL = re.compile(r"e[-_ ]?mail")
_DISPLAY_MEDIUMS = ("display", "banner", "expandable", "interstitial", "cpm")
_SOCIAL_MEDIUMS = ("social", "social-network", "social-media", "sm", "social network", "social media")


def channel_group(source: str, medium: str, campaign: str, kind: str | None) -> str:
    """The first rule that matches. `kind` is the source's section of `sites.yaml`."""
    campaign = campaign.lower()
    paid = _PAID_MEDIUM.fullmatch(medium)
    shopping = kind == "shopping" or _SHOPPING_CAMPAIGN.search(campaign)
    rules = {
        "Direct": source == DIRECT and medium in (NO_MEDIUM, NOT_SET),
        "Cross-network": "cross-network" in campaign,
        "Paid Shopping": paid and shopping,
        "Paid Search": paid and kind == "search",
        "Paid Social": paid and kind == "social",
        "Paid Video": paid and kind == "video",
        "Display": medium in _DISPLAY_MEDIUMS,
        "Paid Other": paid,
        "AI Assistant": kind == "ai" or medium == "ai-assistant",
        "Organic Shopping": shopping,
        "Organic Social": kind == "social" or medium in _SOCIAL_MEDIUMS,
        "Organic Video": kind == "video" or "video" in medium,
        "Organic Search": kind == "search" or medium == "organic",
        "Referral": medium in ("referral", "app", "link"),
        "Email": _EMAIL.fullmatch(source) or _EMAIL.fullmatch(medium),
        "Affiliates": medium == "affiliate",
        "Audio": medium == "audio",
        "SMS": "sms" in (source, medium),
        "Mobile Push Notifications": source == "firebase" or re.search("push$|mobile|notification", medium),
    }
    return next((group for group, matches in rules.items() if matches), "Unassigned")

"""Random settings and hits, drawn from so few values that ties, duplicates and shared ids are common."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from tests import reference
from tests.reference import DAY, Key, Rules

# Each with a day on which its clocks change, if they do. Havana skips midnight, Santiago repeats 23:00.
ZONES = {
    "UTC": date(2026, 3, 3),
    "Asia/Singapore": date(2026, 1, 1),
    "Pacific/Kiritimati": date(2024, 2, 29),
    "America/New_York": date(2025, 11, 2),
    "Europe/Berlin": date(2026, 3, 29),
    "America/Havana": date(2026, 3, 8),
    "America/Santiago": date(2026, 4, 5),
}
CLIENTS = ["a", "B", "007", "7", "0", "é@1", "z z"]
URLS = [
    "https://shop.test/",
    "https://shop.test/cart",
    "https://shop.test/?utm_source=mail&utm_medium=email&utm_campaign=one",
    "https://shop.test/?utm_source=mail&utm_medium=email&utm_campaign=two",
    "https://shop.test/admin",
]
# A field, the share of hits that have it, and its values.
FIELDS = [
    ("hit_id", 0.3, ["1", "2", "3", "4", "5", "6"]),
    ("site_id", 0.97, ["shop"] * 9 + ["blog"]),
    ("event", 0.4, ["pageview", "click", "purchase"]),
    ("page.url.raw", 0.7, URLS),
    ("page.referrer.raw", 0.3, ["https://shop.test/", "https://shop.test/cart"]),
    ("user_agent.os", 0.7, ["Linux", "Windows", "iOS"]),
    ("user_agent.is_crawler", 0.1, [True, False]),
    ("country", 0.6, ["NO", "DE", "SG"] * 3 + ["XX", "??"]),
    ("active_seconds", 0.4, [0.0, 0.1, 0.2, 4.9, 5.0, 10.0, 35.001]),
    ("revenue", 0.15, [0.0, 0.1, 0.2, -0.3, 19.99]),
    ("ids.email", 0.12, ["a@x", "b@x", "c@x", "d@x", "no address", "None"]),
    ("ids.account", 0.08, ["1", "01", "2", "3", "000"]),
    ("ids.ga", 0.05, ["g1", "g2"]),
    ("ids.user_id", 0.1, ["ann", "ann", "bob", "cy", "di", "a", "null"]),
    ("properties.plan", 0.1, ["free", "paid"]),
    ("sequence", 0.3, [1, 2, 10]),
]
# The same for the hits that have another field.
COMPANIONS = {
    "revenue": [("currency", 0.6, ["USD", "EUR", "JPY"]), ("order_id", 0.7, ["T1", "T2"])],
    "ids.user_id": [
        ("ids.previous_id", 0.25, ["ann", "bob", "a", "B", "007", "server", "never seen", "None"])
    ],
}
# These only ever get passive hits, and the others now and then.
SERVERS = ["server", "Ann"]


def draw_settings(rng):
    """The same settings twice: as `usage.yaml` has them, and for the reference."""
    stitching = {
        "email": Key("@", rng.randint(1, 4), rng.randint(1, 3)),
        "account": Key(None, rng.randint(2, 4), rng.randint(1, 3)),
    }
    if rng.random() < 0.8:
        stitching["user_id"] = Key(None, rng.choice([3, 100, 100]), rng.randint(1, 4))
    currency, rates = rng.choice([(None, {}), ("EUR", {}), ("USD", {"EUR": 1.25})])
    rules = Rules(
        timezone=rng.choice(list(ZONES)),
        timeout_minutes=rng.choice([30, 30, 5, 1440]),
        crawlers=rng.random() < 0.3,
        split_on_campaign=rng.random() < 0.4,
        site_id=rng.choice([None, "shop"]),
        selects=lambda hit: hit["event"] != "click" or hit.get("country", "DE") != "DE",
        transforms=[
            (2, lambda hit: "/adm" in hit.get("page.url.raw", "")),
            (1, lambda hit: hit.get("country") == "XX"),
        ],
        stitching=stitching,
        ids=rng.choice([(), ("email", "ga")]),
        dimensions=reference.DIMENSIONS | {"plan": "properties.plan"},
        usage={"bought": lambda hit: hit["event"] == "purchase"},
        weeks=rng.choice([1, 2, 6]),
        by=("os", "plan"),
        currency=currency,
        rates=rates,
    )
    settings = {
        "timezone": rules.timezone,
        "source": {"columns": {"order_id": "order_id"}},
        "revenue": {"currency": currency, "rates": rates},
        "extract": {"custom_where": "AND (event <> 'click' OR country <> 'DE')"},
        "transforms": [
            {"type": "filter_regexp", "field": "page.url.raw", "values": ["/adm"]},
            {"type": "filter", "field": "country", "values": ["XX"]},
        ],
        "load": {
            "site_id": rules.site_id,
            "stitching": [{"key": key, **vars(limits)} for key, limits in stitching.items()],
            "ids": list(rules.ids),
            "table_id_longterm": rng.choice([None, "old_hits"]),
        },
        "sessions": {
            "timeout_minutes": rules.timeout_minutes,
            "crawlers": rules.crawlers,
            "split_on_campaign": rules.split_on_campaign,
        },
        "clients": {"dimensions": ["properties.plan"], "usage": {"bought": "event = 'purchase'"}},
        "retention": {"weeks": rules.weeks, "by": list(rules.by)},
    }
    return settings, rules


def draw_hits(rng, rules, length):
    """Bursts of hits over about `length` days, many of them across a local midnight."""
    zone, first = ZoneInfo(rules.timezone), ZONES[rules.timezone] - DAY * rng.randint(0, 2)
    timeout = timedelta(minutes=rules.timeout_minutes)
    tick = timedelta(microseconds=1)
    gaps = [timedelta(0), timedelta(0), timedelta(seconds=40), timeout / 2, timeout - tick, timeout]
    hits = []
    for client in [*CLIENTS, *SERVERS, None, "undefined"]:
        joins = rng.choice([0, rng.randrange(length)])
        share = rng.choice([0.95, 0.7, 0.3, 1.5 / length]) if client in CLIENTS + SERVERS else 0.5 / length
        created = first + DAY * (joins - rng.choice([-1, 0, 1, 6, 7, 25]))
        rests = rng.choice([(), (5, 6), (4, 5)]) if length > 14 else ()
        wakes = date.max if client in SERVERS else first + DAY * (joins + rng.choice([0, 0, 1, 2]))
        for day in (first + DAY * step for step in range(joins, length)):
            if rng.random() > share or day.weekday() in rests:
                continue
            clock = rng.choice([time(0), time(1, 50), time(12), time(23, 45), time(23, 59, 30)])
            moment = datetime.combine(day, clock, zone).astimezone(UTC)
            for _ in range(rng.choice([1, 2, 4, 6, 15])):
                hit = _draw_fields(rng, FIELDS)
                for name in sorted(COMPANIONS.keys() & hit.keys()):
                    hit |= _draw_fields(rng, COMPANIONS[name])
                if day < wakes or rng.random() < 0.08:
                    hit["is_passive"] = True
                if rng.random() < 0.06:
                    tags = ("mail", "email", rng.choice(["one", "three"]))
                    hit |= dict(zip(reference.CAMPAIGN, tags, strict=False))
                if rng.random() < 0.2:
                    hit["profile_creation_date"] = created + DAY * rng.choice([0, 0, 1])
                if "page.url.raw" in hit and rng.random() < 0.1:
                    hit["page.referrer.raw"] = rng.choice(["https://news.test/", "https://forum.test/"])
                hits.append(hit | {"client_id": client, "tstamp": moment})
                gap = rng.choice(gaps)
                moment += (
                    gap if moment + gap < datetime.combine(first + DAY * length, time(9), zone) else tick
                )
    return hits or draw_hits(rng, rules, length)


def _draw_fields(rng, fields):
    return {name: rng.choice(values) for name, odds, values in fields if rng.random() < odds}


def deal(rng, hits, count):
    """Deals the hits into files, in or out of order, and some of them more than once."""
    ordered = sorted(hits, key=lambda hit: hit["tstamp"])
    late = rng.choice([0, 0.02, 1])
    files = [[] for _ in range(count)]
    for place, hit in enumerate(ordered):
        home = rng.randrange(count) if rng.random() < late else place * count // len(hits)
        files[home].append(hit)
        while rng.random() < 0.04:
            files[rng.choice([home, min(home + 1, count - 1)])].append(hit)
    for file in files:
        rng.shuffle(file)
    if rng.random() < 0.3:
        rng.shuffle(files)
    if rng.random() < 0.3:
        files.append(rng.choice(files))
    return [file for file in files if file]

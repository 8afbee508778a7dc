"""People's journeys at random, and what the analyses should make of them, in plain Python."""

import random
import statistics
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from tests.analysis.reference import DAY, add_months, days
from tests.support import at

ZONE = ZoneInfo("America/New_York")
# Summer time begins on the seventh day.
FIRST, LAST = at(1).date(), at(16).date()
SETTINGS = {
    "timezone": ZONE.key,
    "week_start": "sunday",
    "source": {"path": "inbox", "passive": "event = 'renewal'", "columns": {"order_id": "ticket"}},
    "load": {"stitching": [{"key": "user_id"}], "ids": ["user_id"]},
    "accounts": {"key": "team"},
    "clients": {
        "dimensions": ["properties.plan"],
        "usage": {"paid": "revenue > 0"},
        "metrics": {"clicks": "COUNTIF(event = 'click')", "largest": "MAX(revenue)"},
    },
}
# A link's tags, and its source and channel.
LINKS = {
    "": ("(direct)", "Direct"),
    "?utm_source=letter&utm_medium=email": ("letter", "Email"),
    "?utm_source=google&utm_medium=cpc#top": ("google", "Paid Search"),
}
PATHS = ("", "/", "/pricing", "/docs/a", "/docs/b")


@dataclass
class Hit:
    client: str
    login: str | None
    time: datetime
    sequence: int
    event: str
    os: str | None
    team: str | None
    plan: str | None
    path: str | None = None
    link: str = ""
    screen: str | None = None
    amount: float | None = None
    order: str | None = None
    active: int | None = None
    is_repeat: bool = False
    session: list = field(default=None, repr=False, compare=False)

    @property
    def day(self):
        return self.time.astimezone(ZONE).date()

    @property
    def is_active(self):
        return self.event != "renewal"

    @property
    def revenue(self):
        return 0 if self.is_repeat else self.amount or 0

    @property
    def url(self):
        return None if self.path is None else f"https://Shop.example.com{self.path}{self.link}"

    @property
    def page(self):
        return self.screen if self.path is None else self.path or "/"

    def delivered(self):
        return {
            **{"client_id": self.client, "tstamp": self.time, "sequence": self.sequence, "event": self.event},
            **{"ids.user_id": self.login, "ids.team": self.team, "user_agent.os": self.os},
            **{"page.url.raw": self.url, "revenue": self.amount, "ticket": self.order},
            **{"properties.plan": self.plan, "properties.screen_name": self.screen},
            "active_seconds": self.active,
        }


def random_journeys(seed):
    """Times are whole ten minutes, so hits tie, and windows and time-outs end exactly on a hit."""
    rng, hits = random.Random(seed), []
    for person in range(70):
        login = f"u{person}" if rng.random() < 0.7 else None
        teams = rng.choice([[], ["null"], *([f"t{rng.randrange(14)}" for _ in range(n)] for n in (1, 1, 3))])
        first = 0 if person < 3 else rng.randrange(15)
        for device in range(rng.randint(1, 3) if login else 1):
            os, is_server = rng.choice(["iOS", "Linux", None]), rng.random() < 0.15 and person >= 3
            for visit in range(rng.randint(1, 7)):
                day = 0 if person == visit == 0 else 15 if person == 1 else rng.randint(first, 15)
                start = datetime.combine(FIRST + DAY * day, datetime.min.time(), ZONE)
                time = start.astimezone(at(1).tzinfo) + timedelta(minutes=rng.choice([0, 720, 720, 1420]))
                for _ in range(rng.randint(1, 6)):
                    events = ["pageview"] * 4 + ["purchase", "click", "renewal"]
                    event = "renewal" if is_server else rng.choice(events)
                    team = rng.choice(teams) if teams and rng.random() < 0.4 else None
                    plan = rng.choice(["free", "pro"]) if rng.random() < 0.15 else None
                    # A client reports one plan a day, and no other client does at the same instant.
                    plan = plan and ["free", "pro"][(person + time.astimezone(ZONE).day) % 2]
                    hit = Hit(f"c{person}-{device}", login, time, len(hits), event, os, team, plan)
                    if event == "pageview" and rng.random() < 0.2:
                        hit.screen = rng.choice(["Home", "Settings"])
                    elif event == "pageview":
                        hit.path, hit.link = rng.choice(PATHS), rng.choice(["", *LINKS])
                    elif event != "click":
                        hit.amount, hit.order = (
                            rng.choice([9.99, 9.99, 30, -9.99, None]),
                            f"o{rng.randrange(1, 6)}",
                        )
                    hit.active = rng.choice([None, 3, 8]) if hit.is_active else None
                    hits.append(hit)
                    time += timedelta(minutes=rng.choice([0, 0, 10, 10, 20, 30]))
    return sorted((hit for hit in hits if hit.day <= LAST), key=lambda hit: (hit.time, hit.sequence))


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def origin(session):
    """Its source and channel."""
    return LINKS[next((hit.link for hit in session if hit.path is not None), "")]


class Journeys:
    def __init__(self, hits, level):
        self.hits, self.level, self.sessions = hits, level, []
        for own in grouped(hits, lambda hit: hit.client).values():
            self._walk(own)
        self.sessions.sort(key=lambda session: (session[0].time, session[0].client))
        self._users = {}
        for own in grouped(hits, lambda hit: hit.login or hit.client).values():
            ages = [(not hit.is_active, hit.day if hit.is_active else FIRST, hit.client) for hit in own]
            named = [hit for hit in own if hit.team not in (None, "null")]
            for hit in own:
                before = [each for each in named if each.time <= hit.time]
                team = (hit if hit in named else before[-1] if before else named[0]).team if named else None
                user = {"client": hit.client, "profile": min(ages)[2], "account": team}[level]
                self._users[hit.sequence] = user
                if hit.is_active and hit is hit.session[0]:
                    # A session is of the account that its person has at its first instant.
                    self._users[id(hit.session)] = (
                        (before or named)[-1 if before else 0].team if named and level == "account" else user
                    )
        self.by_user = {user: own for user, own in grouped(hits, self.user).items() if user}
        self.sessions_of = grouped(self.sessions, lambda session: self._users[id(session)])

    def _walk(self, hits):
        orders, last = set(), None
        for hit in hits:
            order = (hit.event, hit.amount, hit.order)
            hit.is_repeat = hit.amount is not None and order in orders
            orders.add(order)
            if hit.is_active:
                if last is None or hit.time - last.time >= timedelta(minutes=30):
                    self.sessions.append([])
                hit.session, last = self.sessions[-1], hit
                hit.session.append(hit)

    def user(self, hit):
        return self._users[hit.sequence]

    def active_days(self, user):
        return sorted({hit.day for hit in self.by_user[user] if hit.is_active})

    def describe(self, user, day):
        own = [hit for hit in self.by_user.get(user, ()) if hit.day <= day]
        active = [hit for hit in own if hit.is_active]
        latest = [hit for hit in active if hit.day == active[-1].day]
        busiest = max(
            grouped(latest, lambda hit: hit.client).values(),
            key=lambda rows: (len(rows), rows[0].client),
            default=None,
        )
        sessions = self.sessions_of[user] if user else []
        return {
            "os": busiest and busiest[0].os,
            "hits": len(latest) or None,
            "plan": next((hit.plan for hit in reversed(own) if hit.plan), None),
            "first_source": origin(sessions[0])[0] if sessions else None,
            "sample_id": user and zlib.crc32(user.encode()) % 100,
        }

    def revenue(self, split, unit, by=(), keep=lambda traits: True):
        """Total, payers, revenue and the cumulative amount per user, by cohort, groups and period."""
        move = add_months if unit == "month" else lambda day, n: day + DAY * n * {"day": 1, "week": 7}[unit]
        cells = defaultdict(list)
        for user, own in self.by_user.items():
            for anchor in self.active_days(user)[:1]:
                traits = self.describe(user, anchor)
                cohort = {
                    "day": anchor,
                    "week": anchor - DAY * (anchor.isoweekday() % 7),
                    "month": anchor.replace(day=1),
                }[split]
                for period in range(99 if keep(traits) else 0):
                    start, end = move(anchor, period), move(anchor, period + 1)
                    if end <= LAST + DAY:
                        sums = [
                            sum(hit.revenue for hit in own if since <= hit.day < end)
                            for since in (start, anchor)
                        ]
                        cells[cohort, *(traits[name] for name in by), period].append(sums)
        return {
            key: (
                len(rows),
                sum(paid > 1e-9 for paid, _ in rows),
                sum(paid for paid, _ in rows),
                statistics.mean(so_far for _, so_far in rows),
            )
            for key, rows in cells.items()
        }

    def attribution(self, test, model, window, by=("channel_group",), keep=lambda traits: True):
        sums = defaultdict(lambda: [0, 0])
        for hit in self.hits:
            if hit.is_repeat or not test(hit):
                continue
            user = self.user(hit)
            touches = [
                origin(each)
                for each in self.sessions_of[user]
                if user and hit.time - window <= each[0].time <= hit.time
            ]
            indirect = [touch for touch in touches if touch[1] != "Direct"]
            credited = {
                "first": touches[:1],
                "last": touches[-1:],
                "last-non-direct": (indirect or touches)[-1:],
                "linear": touches,
            }[model] or [("(unattributed)",) * 2]
            for source, channel in credited:
                traits = self.describe(user, hit.day) | {"source": source, "channel_group": channel}
                if keep(traits):
                    cell = sums[tuple(traits[name] for name in by)]
                    cell[0] += 1 / len(credited)
                    cell[1] += hit.revenue / len(credited)
        return {key: tuple(cell) for key, cell in sums.items()}

    def page_views(self):
        """Each pageview with its number, its seconds, and the hits from it to the next."""
        for session in self.sessions:
            places = [place for place, hit in enumerate(session) if hit.event == "pageview"]
            for number, (place, following) in enumerate(zip(places, [*places[1:], None], strict=False), 1):
                seconds = following and (session[following].time - session[place].time).total_seconds()
                yield session[place], number, seconds, session[place:following]

    def pages(self, first=FIRST, last=LAST, by=(), keep=lambda traits: True):
        cells = defaultdict(list)
        for hit, number, seconds, _ in self.page_views():
            if (
                self.user(hit)
                and first <= hit.day <= last
                and keep(traits := self.describe(self.user(hit), hit.day))
            ):
                cells[hit.page, *(traits[name] for name in by)].append((self.user(hit), number, seconds))
        counts = {}
        for key, views in cells.items():
            users, numbers, seconds = zip(*views, strict=True)
            timed = [each for each in seconds if each is not None]
            median = statistics.median(timed) if timed else None
            counts[key] = (len(views), len(set(users)), numbers.count(1), seconds.count(None), median)
        return counts

    def active_users(self, test=lambda hit: True, by=()):
        """DAU, WAU and new users by day and groups."""
        counts = defaultdict(Counter)
        for user, own in self.by_user.items():
            active = sorted({hit.day for hit in own if test(hit)} & set(self.active_days(user)))
            for day in days(active[0], LAST) if active else ():
                age = min((day - each).days for each in active if each <= day)
                traits = self.describe(user, day)
                counts[day, *(traits[name] for name in by)].update(
                    dau=age == 0, wau=age < 7, new=day == active[0]
                )
        return {key: (+each["dau"], +each["wau"], +each["new"]) for key, each in counts.items()}

    def retention(self, anchor_of, by=()):
        """Total and retained by groups and day."""
        cells = defaultdict(list)
        for user, own in self.by_user.items():
            if anchor := anchor_of(own):
                traits = self.describe(user, anchor)
                for period in range(1, (LAST - anchor).days + 1):
                    cells[*(traits[name] for name in by), period].append(
                        anchor + DAY * period in self.active_days(user)
                    )
        return {key: (len(cell), sum(cell)) for key, cell in cells.items()}

"""The tables in plain Python, straight from their rules: all hits at once, no state, no polars.

It shares no code with the product. A hit is a flat dict with dotted names, and a table a list of dicts.
"""

import hashlib
import math
import re
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from statistics import NormalDist
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

DAY = timedelta(days=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DIMENSIONS = {
    "site_id": "site_id",
    "os": "user_agent.os",
    "browser": "user_agent.browser",
    "device": "user_agent.device",
    "country": "country",
    "normalized_channel": "normalized_channel",
    "app_version": "app_version",
}
CAMPAIGN = ("campaign.source", "campaign.medium", "campaign.name", "campaign.click_id")
WORDS = {"", "null", "undefined", "anonymous", "None", "[object Object]"}
PLACEHOLDERS = WORDS | {
    hashlib.new(name, word.encode()).hexdigest() for word in WORDS for name in ("md5", "sha1", "sha256")
}


@dataclass
class Key:
    regexp: str | None = None
    max_clients: int = 100
    max_values: int = 5


@dataclass
class Rules:
    """The settings. Conditions are Python functions of a hit."""

    timezone: str = "UTC"
    first_day: date | None = None
    timeout_minutes: float = 30
    crawlers: bool = False
    split_on_campaign: bool = False
    site_id: str | None = None
    selects: object = None
    # Pairs of a status and a condition, in the task file's order.
    transforms: list = field(default_factory=list)
    stitching: dict = field(default_factory=dict)
    ids: tuple = ()
    dimensions: dict = field(default_factory=lambda: dict(DIMENSIONS))
    usage: dict = field(default_factory=dict)
    weeks: int = 6
    by: tuple = ("os", "country", "normalized_channel")
    currency: str | None = None
    rates: dict = field(default_factory=dict)

    @property
    def held(self):
        """The dimensions that hold until they change."""
        return {column: name for column, name in self.dimensions.items() if column not in DIMENSIONS}


def tables(files, rules):
    """Every table, from deliveries that are each a list of hits."""
    distinct = [file for place, file in enumerate(files) if file not in files[:place]]
    dated = [[_with_defaults(hit, rules) for hit in file] for file in distinct]
    dated = [
        [hit for hit in file if hit["submission_date"] >= (rules.first_day or date.min)] for file in dated
    ]
    days, start = days_of([hit for file in dated for hit in file], rules)
    hits, trash = sort_out(
        [[hit for hit in file if hit["submission_date"] <= days[-1]] for file in dated], rules
    )
    convert([*hits, *trash], rules)
    for hit in hits:
        hit.update({"is_repeat": False, "system.is_counted": is_counted(hit, rules)})
    counted = [hit for hit in hits if hit["system.is_counted"]]
    mark_repeats(counted)
    active = [hit for hit in counted if not hit["is_passive"]]
    visits = sessionize(active, rules)
    daily = clients_daily(active, visits, counted, rules)
    return {
        "hits_all": hits,
        "trash": trash,
        "user_history": user_history(active, visits),
        "sessions": [session_row(visit, counted, rules) for visit in visits.values()],
        "profiles": profiles(counted, rules),
        "clients_daily": daily,
        "passive_daily": passive_daily(counted, rules),
        "clients_last_seen": clients_last_seen(daily, days, rules),
        "retention": retention(daily, days, start, rules),
    }


def _with_defaults(hit, rules):
    given = {name: value for name, value in hit.items() if value is not None}
    day = hit["tstamp"].astimezone(ZoneInfo(rules.timezone)).date()
    defaults = {"event": "pageview", "user_agent.is_crawler": False, "is_passive": False}
    for name in given.keys() & {"is_passive", "sequence", "currency", "order_id", *CAMPAIGN}:
        # The columns of these fields also stay properties.
        value = given[name]
        given[f"properties.{name.replace('.', '_')}"] = "true" if value is True else str(value)
    return {**defaults, **given, "submission_date": day}


def days_of(hits, rules):
    """The days that are built, and the first of them that is not stray."""
    if not hits:
        return [], None
    sizes = Counter(hit["submission_date"] for hit in hits)
    first, last = rules.first_day or min(sizes), real_end(sorted(sizes, reverse=True), sizes)
    while last + DAY in sizes:
        last += DAY
    start = rules.first_day or real_end(sorted(sizes), sizes)
    return [first + DAY * step for step in range((last - first).days + 1)], start


def real_end(days, sizes):
    """The first of the days that is not stray."""
    typical = sorted(sizes[day] for day in sizes.elements())[(sizes.total() - 1) // 2]

    def is_stray(place, end):
        is_cut_off = any(abs(days[each + 1] - days[each]).days > 14 for each in range(place, end))
        return is_cut_off or sizes[days[place]] < typical / 100

    return next(
        days[end]
        for end in reversed(range(len(days) if sizes.total() >= 1000 else 1))
        if sum(sizes[day] for day in days[:end]) < sizes.total() * 0.005
        and all(is_stray(place, end) for place in range(end))
    )


def group(rows, *names):
    groups = defaultdict(list)
    for row in rows:
        groups[row.get(names[0]) if len(names) == 1 else tuple(map(row.get, names))].append(row)
    return groups


def total(rows, name):
    values = [row[name] for row in rows if row.get(name) is not None]
    return sum(values) if values else None


def sample_id(client):
    return zlib.crc32(client.encode()) % 100


def is_placeholder(value):
    return value is None or value in PLACEHOLDERS or set(value) <= set("0-")


def sort_out(files, rules):
    """The hits kept, in order of time, then of `sequence`, then of content, and the trash."""
    names = ["sequence", *sorted({name for file in files for hit in file for name in hit})]
    numbered = []
    for file in files:
        copies = Counter()
        for hit in file:
            content = tuple((name not in hit, hit.get(name)) for name in names)
            copies[content] += 1
            numbered.append((hit["tstamp"], content, copies[content], hit))

    hits, trash, seen = [], [], set()
    for _, content, copy, hit in sorted(numbered, key=lambda entry: entry[:3]):
        client = hit.get("client_id")
        identity = (hit["submission_date"], client, hit["hit_id"]) if "hit_id" in hit else (content, copy)
        if is_placeholder(client) and client != "0":
            status = 3
        elif identity in seen:
            status = 4
        elif is_other_site(hit, rules):
            status = 0
        else:
            status = next((status for status, matches in rules.transforms if matches(hit)), 0)
        seen.add(identity)
        (trash if status else hits).append(hit | {"system.status": status})
    return hits, trash


def is_other_site(hit, rules):
    return rules.site_id is not None and hit.get("site_id") != rules.site_id


def convert(hits, rules):
    named = Counter(hit["currency"] for hit in hits if "currency" in hit and hit["system.status"] != 4)
    own = rules.currency or min(named, key=lambda code: (-named[code], code != "USD", code), default=None)
    for hit in hits:
        if "revenue" in hit:
            rate = {**rules.rates, own: 1}.get(hit.get("currency", own))
            hit.update(original_revenue=hit["revenue"], revenue=rate and hit["revenue"] * rate)


def mark_repeats(hits):
    seen = set()
    for hit in hits:
        if "order_id" in hit and "original_revenue" in hit:
            order = tuple(map(hit.get, ("client_id", "event", "original_revenue", "currency", "order_id")))
            if order in seen:
                hit.update(is_repeat=True, revenue=None)
            seen.add(order)


def is_counted(hit, rules):
    """Whether the hit is sessionized, or would be if it were not passive."""
    is_selected = rules.selects is None or rules.selects(hit)
    return (
        is_selected and not is_other_site(hit, rules) and (rules.crawlers or not hit["user_agent.is_crawler"])
    )


def sessionize(hits, rules):
    """Writes each hit's session into it, and gives each session's hits by its id."""
    visits = defaultdict(list)
    for client, own in group(hits, "client_id").items():
        visit, number = [], 0
        for hit in own:
            if not visit or starts_anew(visit, hit, rules):
                number += 1
                name = f"{client}@{(hit['tstamp'] - EPOCH) // timedelta(microseconds=1)}"
                visit = visits[name]
            hit.update({"session.id": name, "session.number": number})
            visit.append(hit)
    return visits


def starts_anew(visit, hit, rules):
    if hit["tstamp"] - visit[-1]["tstamp"] >= timedelta(minutes=rules.timeout_minutes):
        return True
    if hit["submission_date"] > visit[0]["submission_date"] + DAY:
        return True
    pages = list(filter(is_way_in, visit))
    if not (rules.split_on_campaign and pages and is_way_in(hit)):
        return False
    # Two sessions of a client never start at one instant.
    return hit["tstamp"] > pages[-1]["tstamp"] and origin([hit]) not in (None, origin(pages[:1]))


def is_way_in(hit):
    return any(name in hit for name in ("page.url.raw", *CAMPAIGN))


def lead_in(visit):
    """The hits up to the first with a URL."""
    return visit[: next((place + 1 for place, hit in enumerate(visit) if "page.url.raw" in hit), None)]


def first_of(hits, name):
    return next((hit[name] for hit in hits if name in hit), None)


def origin(visit):
    """Just enough of attribution to tell two ways in apart: the campaign, else the outside referrer."""
    hits = lead_in(visit)
    url, referrer = (urlsplit(first_of(hits, f"page.{name}.raw") or "") for name in ("url", "referrer"))
    return campaign(visit) or (referrer.hostname if referrer.hostname != url.hostname else None)


def campaign(visit):
    hits = lead_in(visit)
    tagged = re.search(r"utm_campaign=(\w+)", first_of(hits, "page.url.raw") or "")
    return tagged[1] if tagged else first_of(hits, "campaign.name")


def held(counted, name, last):
    """The value that a client reported last, up to one of its hits."""
    own = [hit for hit in counted if hit["client_id"] == last["client_id"]]
    return first_of(own[next(place for place, hit in enumerate(own) if hit is last) :: -1], name)


def session_row(visit, counted, rules):
    first, last = visit[0], visit[-1]
    with_url = [place for place, hit in enumerate(visit) if "page.url.raw" in hit]
    pageviews = sum(hit["event"] == "pageview" for hit in visit)
    active, revenue = total(visit, "active_seconds"), total(visit, "revenue")
    return {
        "session_id": first["session.id"],
        "client_id": first["client_id"],
        "sample_id": sample_id(first["client_id"]),
        "session_number": first["session.number"],
        "session_date": first["submission_date"],
        "start_tstamp": first["tstamp"],
        "end_tstamp": last["tstamp"],
        "duration_seconds": (last["tstamp"] - first["tstamp"]).total_seconds(),
        "hits": len(visit),
        "pageviews": pageviews,
        "active_seconds": active,
        "revenue": revenue,
        "is_engaged": round(active or 0, 6) >= 10 or pageviews >= 2 or round(revenue or 0, 6) != 0,
        "entry_url": visit[with_url[0]]["page.url.raw"] if with_url else None,
        "exit_url": visit[with_url[-1]]["page.url.raw"] if with_url else None,
        "referrer": first_of(lead_in(visit), "page.referrer.raw"),
        "campaign": campaign(visit),
        **{column: first.get(name) for column, name in rules.dimensions.items()},
        **{
            column: first_of(visit, name) or held(counted, name, first) for column, name in rules.held.items()
        },
    }


def client_days(hits):
    """The columns that a client's day has in several tables, and that day's hits."""
    for client, own in group(hits, "client_id").items():
        by_day = group(own, "submission_date")
        first, second = [*sorted(by_day), None][:2]
        for day, todays in by_day.items():
            row = {
                "submission_date": day,
                "client_id": client,
                "sample_id": sample_id(client),
                "first_seen_date": first,
                "second_seen_date": second if day > first else None,
            }
            yield row, todays


def user_history(hits, visits):
    return [
        row
        | {
            "session_number": todays[-1]["session.number"],
            "session_date": visits[todays[-1]["session.id"]][0]["submission_date"],
            "last_tstamp": todays[-1]["tstamp"],
        }
        for row, todays in client_days(hits)
    ]


def commonest(values):
    votes = [value for value in values if value is not None]
    return max(reversed(votes), key=votes.count, default=None)


def described(todays, counted, rules):
    """The columns that `clients_daily` and `passive_daily` share, from a client's hits of a day."""
    client, day = todays[0]["client_id"], todays[0]["submission_date"]
    last = [hit for hit in counted if (hit["client_id"], hit["submission_date"]) == (client, day)][-1]
    row = {"hits": len(todays), "revenue": total(todays, "revenue")}
    for column, name in rules.dimensions.items():
        row[column] = commonest(hit.get(name) for hit in todays if (name, hit.get(name)) != ("country", "??"))
    row |= {column: row[column] or held(counted, name, last) for column, name in rules.held.items()}
    conversions = [hit for hit in todays if not hit["is_repeat"]]
    return row | {f"used_{name}": any(map(uses, conversions)) for name, uses in rules.usage.items()}


def passive_daily(counted, rules):
    days = group((hit for hit in counted if hit["is_passive"]), "client_id", "submission_date")
    return [
        {"submission_date": day, "client_id": client, "sample_id": sample_id(client)}
        | described(todays, counted, rules)
        for (client, day), todays in days.items()
    ]


def clients_daily(hits, visits, counted, rules):
    rows = []
    for row, todays in client_days(hits):
        active = [round(hit["active_seconds"] * 1000) for hit in todays if "active_seconds" in hit]
        ticks = -(-sum(active) // 5000) if active else None
        created = max(filter(None, (hit.get("profile_creation_date") for hit in todays)), default=None)
        row |= {
            "sessions_started": sum(visits[hit["session.id"]][0] is hit for hit in todays),
            "total_uri_count": sum(hit["event"] == "pageview" for hit in todays),
            "active_ticks": ticks,
            "active_hours_sum": None if ticks is None else ticks / 720,
            "profile_creation_date": created,
            "profile_age_in_days": created and (row["submission_date"] - created).days,
        }
        rows.append(row | described(todays, counted, rules))
    return rows


def clients_last_seen(daily, days, rules):
    conditions = {
        "seen": lambda row: True,
        **{f"visited_{n}_uri": lambda row, n=n: row["total_uri_count"] >= n for n in (1, 5, 10)},
        "interacted": lambda row: (row["active_ticks"] or 0) >= 1,
        "had_8_active_ticks": lambda row: (row["active_ticks"] or 0) >= 8,
        **{name: lambda row, name=name: row[f"used_{name}"] for name in rules.usage},
    }
    rows = []
    for own in group(daily, "client_id").values():
        for day in days:
            window = {age: row for row in own if 0 <= (age := (day - row["submission_date"]).days) < 28}
            if not window:
                continue
            row = window[min(window)] | {"submission_date": day}
            for name, holds in conditions.items():
                ages = [age for age in window if holds(window[age])]
                row[f"days_{name}_bits"] = sum(2**age for age in ages)
                row[f"days_since_{name.replace('had_8', 'visited_8')}"] = min(ages, default=None)
            for name in ("first_seen", "second_seen"):
                row[f"days_since_{name}"] = row[f"{name}_date"] and (day - row[f"{name}_date"]).days
            age = (day - (row["profile_creation_date"] or date.min)).days
            row["days_since_created_profile"] = age if 0 <= age <= 27 else None
            rows.append(row | user_states(row, set(window)))
    return rows


def user_states(row, seen):
    past = seen - {0}
    weekdays = [(row["submission_date"] - DAY * age).strftime("%a") for age in past]
    weekends = [("Fri", "Sat"), ("Sat", "Sun"), ("Sun", "Mon")]
    rests = any(sum(weekday in weekend for weekday in weekdays) <= 1 for weekend in weekends)
    browsed = row["days_visited_1_uri_bits"].bit_count()
    segments = {21: "core_user", 14: "regular_user", 7: "casual_user", 1: "infrequent_user", 0: "other"}

    def is_activated(needed, length):
        return row["days_since_first_seen"] == length - 1 and sum(age < length for age in seen) >= needed

    return {
        "is_regular_user_v3": len(past) >= 14,
        "is_new_or_resurrected_v3": not past,
        "is_weekday_regular_v1": len(past) >= 14 and rests,
        "is_allweek_regular_v1": len(past) >= 14 and not rests,
        "is_core_active_v1": browsed >= 21,
        "activity_segments_v1": next(name for least, name in segments.items() if browsed >= least),
        "new_profile_5_day_activated_v1": is_activated(5, 7),
        "new_profile_14_day_activated_v1": is_activated(8, 14),
        "new_profile_21_day_activated_v1": is_activated(12, 21),
    }


def profiles(hits, rules):
    """Stitches all history anew for each day, and keeps the rows that differ from the day before."""
    rows, before, first_seen = [], {}, {}
    # The values that clients carry; the time of each client's first login as each user; the aliases.
    values, logins, aliases = defaultdict(set), {}, set()
    for day, todays in sorted(group(hits, "submission_date").items()):
        for hit in todays:
            client = hit["client_id"]
            first_seen[client] = min(first_seen.get(client, date.max), date.max if hit["is_passive"] else day)
            for key in {*rules.stitching, *rules.ids}:
                value, regexp = hit.get(f"ids.{key}"), rules.stitching.get(key, Key()).regexp
                if is_placeholder(value) or not re.search(regexp or "", value):
                    continue
                values[client, key].add(value)
                if key == "user_id" and key in rules.stitching:
                    logins.setdefault((client, value), hit["tstamp"])
                    if not is_placeholder(previous := hit.get("ids.previous_id")) and previous != value:
                        logins.setdefault((previous, value), hit["tstamp"])
                        aliases.add((previous, value))
        for person in people(first_seen, values, logins, aliases, rules):
            for client in (clients := person & first_seen.keys()):
                now = {
                    "client_id": client,
                    "profile_id": min(clients, key=lambda each: (first_seen[each], each)),
                    "is_passive_only": first_seen[client] == date.max,
                    **{f"ids.{key}": sorted(values[client, key]) for key in rules.ids},
                }
                if before.get(client) != now:
                    rows.append(now | {"submission_date": day})
                before[client] = now
    return rows


def merged(groups):
    """Joins the sets that overlap."""
    done = []
    for each in map(set, groups):
        done = [other for other in done if not other & each] + [each.union(*(o for o in done if o & each))]
    return done


def people(seen, values, logins, aliases, rules):
    """Sets of clients. An id that only an alias names is among them, as if it were a client."""
    clients = {*seen, *(client for client, _ in logins)}
    links = {(client, "user_id", user) for client, user in logins} | {
        (client, key, value) for client in seen for key in rules.stitching for value in values[client, key]
    }
    holders = Counter(link[1:] for link in links)
    usable = {link for link in links if holders[link[1:]] <= rules.stitching[link[1]].max_clients}

    users = {value for _, key, value in usable if key == "user_id"}
    same = merged([*({user} for user in users), *(pair for pair in aliases if set(pair) <= users)])
    person_of = {user: min(each) for each in same for user in each}
    distinct = {
        (c, key, person_of.get(value, value) if key == "user_id" else value) for c, key, value in links
    }
    over = {
        c
        for (c, key), n in Counter(link[:2] for link in distinct).items()
        if n > rules.stitching[key].max_values
    }

    owner, shared = {}, set()
    for client, user in sorted(logins, key=lambda login: (logins[login], login[1])):
        if (
            user in users
            and client not in over
            and owner.setdefault(client, person_of[user]) != person_of[user]
        ):
            shared.add(client)

    # Clients without a login gather through the other keys, and join a person if they touch just one.
    others = {(c, (key, value)) for c, key, value in usable if key != "user_id" and c not in over | shared}
    joined = [{client} for client in clients] + [{client, ("person", name)} for client, name in owner.items()]
    for circle in merged({value} if client in owner else {client, value} for client, value in others):
        touched = {
            ("person", owner[client]) for client, value in others if value in circle and client in owner
        }
        joined.append(circle | touched if len(touched) == 1 else circle)
    return [each & clients for each in merged(joined)]


def cohorts(daily, days, start):
    """By kind and anchor, each member's row of dimensions; and the cohorts of the warm-up."""
    members, warm_up = defaultdict(dict), set()
    for row in sorted(daily, key=lambda row: row["submission_date"]):
        day, created = row["submission_date"], row["profile_creation_date"]
        if (monday := day - DAY * day.weekday()) >= start:
            members["existing", monday][row["client_id"]] = row
        if day != row["first_seen_date"]:
            continue
        if created is None or created > day:
            members["new", day][row["client_id"]] = row
            if day < start + DAY * 28:
                warm_up.add(("new", day))
        elif created >= max(start if day >= start else days[0], day - DAY * 6):
            members["new", created][row["client_id"]] = row
    return members, warm_up


def retention(daily, days, first_real, rules):
    members, warm_up = cohorts(daily, days, first_real)
    rows = []
    for (kind, anchor), cohort in members.items():
        for period in range(1, rules.weeks + 1):
            start, end = anchor + DAY * 7 * period, anchor + DAY * (7 * period + 6)
            if end > days[-1]:
                continue
            back = {row["client_id"] for row in daily if start <= row["submission_date"] <= end}
            for dimension in ("all", *rules.by):
                for value, part in group(cohort.values(), dimension).items():
                    returned = sum(row["client_id"] in back for row in part)
                    low, high = wilson(returned, len(part))
                    rows.append(
                        {
                            "submission_date": end,
                            "kind": kind,
                            "anchor_date": anchor,
                            "period": period,
                            "dimension": dimension,
                            "value": value,
                            "total_clients": len(part),
                            "n_week_clients": returned,
                            "retention": returned / len(part),
                            "ci_low": low,
                            "ci_high": high,
                            "is_warm_up": (kind, anchor) in warm_up,
                        }
                    )
    return rows


def wilson(successes, trials):
    z = NormalDist().inv_cdf(0.975)
    spread = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4)
    return [(successes + z * z / 2 + sign * spread) / (trials + z * z) for sign in (-1, 1)]

"""What is amiss with a store, derived once for the commands, the analyses, the report and Dagster.

To add a notice, write a function under `@_topic`. Its name and docstring become an asset check's. `status`
and the sensor call it often, so it reads only the state. Its texts reach Dagster, and hold no person's id.
"""

import glob
import inspect
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from usage_platform.config import Config
from usage_platform.core.days import DAY, day_of, describe_days
from usage_platform.core.errors import SourceError, StoreError
from usage_platform.core.names import nearest_field
from usage_platform.pipeline import expiring, records, status
from usage_platform.pipeline.plan import Plan
from usage_platform.sources.discovery import still_there
from usage_platform.store import Store, members
from usage_platform.store.state import TOO_EARLY, State
from usage_platform.store.tables import lost_for_good
from usage_platform.tables import money
from usage_platform.tables.hit_filter import PASSIVE
from usage_platform.tables.profiles import PEOPLE

# An unusual day is news while it is one of so many latest days, or its hits came in so many days ago.
_RECENT_DAYS, _RECENTLY_DELIVERED_DAYS = 28, 7
_NAMED_DAYS = 5
_PASSIVE_IN_LOGS = "In an access log, those asked for no page. If their requests are use, set source.passive."
_PASSIVE_MENDS = (
    "If what they do is sent by your server, narrow source.passive. If the server has other ids for them "
    "than their devices, add a key that both have to load.stitching."
)


class Reach(IntEnum):
    """How widely a notice is shown. Each level includes those above it."""

    # Only Dagster's runs, for a topic that has to read tables.
    CHECKS = 0
    # `status` and the sensor.
    STATUS = 1
    # Every command that builds.
    RUN = 2
    # `query`, the analyses and the report: the figures may be wrong or incomplete.
    ANSWERS = 3


@dataclass(frozen=True)
class Facts:
    store: Store
    state: State
    plan: Plan
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def config(self) -> Config:
        return self.store.config

    @property
    def today(self) -> date:
        return day_of(self.now, self.config.timezone)

    def unexpired(self, days: Iterable[date]) -> list[date]:
        """The days that a redo can still change."""
        return [day for day in days if day not in self.plan.expired]


class Notice(NamedTuple):
    # Whole sentences: what is amiss, and how to mend it.
    text: str
    # The same as rows of a table, for the check's page.
    rows: Iterable[Mapping[str, str | int]] = ()


class Topic(NamedTuple):
    name: str
    # What holds while there is no notice.
    description: str
    # The asset whose check this is: `intake`, or a table.
    asset: str
    reach: Reach
    # Red in Dagster, rather than yellow. Only red shows on the zoomed-out graph.
    is_error: bool
    find: Callable[[Facts], Iterable[Notice]]


TOPICS: list[Topic] = []


def find_notices(store: Store, state: State, plan: Plan, reach: Reach) -> list[str]:
    """The text of every notice that reaches at least so far."""
    facts = Facts(store, state, plan)
    return [notice.text for topic in TOPICS if topic.reach >= reach for notice in topic.find(facts)]


def command(config: Config, words: str) -> str:
    """Spells a command so that it works as printed, from where the user is."""
    if config.file is None or config.file == Path("usage.yaml").resolve():
        return f"usage-platform {words}"
    file = config.file.relative_to(Path.cwd()) if config.file.is_relative_to(Path.cwd()) else config.file
    return f"usage-platform {words} --config {shlex.quote(str(file))}"


def lacking_hits(expired: list[date]) -> str | None:
    """The warning for an answer that would have read these expired days' hits."""
    if not expired:
        return None
    return f"This lacks the hits of {describe_days(expired)}, which have expired under store.keep_raw."


def _topic(
    asset: str, reach: Reach, *, is_error: bool = False
) -> Callable[[Callable[[Facts], Iterable[Notice]]], Topic]:
    def register(find: Callable[[Facts], Iterable[Notice]]) -> Topic:
        description = " ".join((inspect.getdoc(find) or "").split())
        TOPICS.append(Topic(find.__name__, description, asset, reach, is_error, find))
        return TOPICS[-1]

    return register


# A command that builds reports these as errors, by itself.
@_topic("intake", Reach.STATUS)
def files_are_readable(facts: Facts) -> Iterator[Notice]:
    """Every file in the inbox could be read."""
    present = set(facts.state.problems)
    # The state forgets a removed file only at the next intake, which also reports a source that refuses.
    with suppress(SourceError):
        present = still_there(present, facts.config)
    for name, problem in facts.state.problems.items():
        if name in present:
            yield Notice(f"Unreadable: {problem}", [{"file": name, "problem": problem}])


@_topic("intake", Reach.RUN)
def sources_have_delivered(facts: Facts) -> Iterator[Notice]:
    """The store has taken in some hits."""
    if not facts.state.deliveries:
        places = ", ".join(source.table or source.path or "" for source in facts.config.sources)
        yield Notice(f"No hits yet. Put files in {places}, or name them: usage-platform run FILE")


@_topic("intake", Reach.STATUS, is_error=True)
def sources_exist(facts: Facts) -> Iterator[Notice]:
    """The folder of every local source is there. A missing one would look like one without new files."""
    # Whoever names files to `run` needs no inbox.
    names = (name for each in facts.state.deliveries.values() for name in members.file_names(each))
    is_used = "sources" in facts.config.model_fields_set or any(name.startswith("inbox/") for name in names)
    for source in facts.config.sources if is_used and facts.state.deliveries else ():
        if source.path and "://" not in source.path:
            path = Path(source.path)
            fixed = next(
                each for each in (path, *path.parents) if each.exists() or not glob.has_magic(str(each))
            )
            if not fixed.exists():
                yield Notice(
                    f"{fixed} does not exist, so no hits come from it. Mount it, or correct source.path."
                )


@_topic("intake", Reach.STATUS)
def sources_are_live(facts: Facts) -> Iterator[Notice]:
    """Every source that has had hits has some in the last 2 finished days."""
    places = {source.name: source.table or source.path or "" for source in facts.config.sources}
    for name, day in status.quiet_sources(facts.state, places, facts.today).items():
        row = {"source": places[name], "latest hits": str(day)}
        yield Notice(f"{places[name]} has delivered no hits for the days after {day}.", [row])


@_topic("intake", Reach.ANSWERS)
def corrections_are_clear(facts: Facts) -> Iterator[Notice]:
    """No corrected file lacks rows of its earlier version, unless `source.rewritten` is set."""
    missing: Counter[str] = Counter()
    for delivery in facts.state.deliveries.values():
        if delivery.missing and delivery.rewritten(facts.config) is None:
            missing[delivery.name] += delivery.missing
    for name, rows in missing.items():
        yield Notice(
            f"{name} has changed, and lacks {rows:,} of its earlier rows within the time that it covers. "
            "They still count. Set source.rewritten to `keep` or `drop` them, or withdraw a version: "
            f"{command(facts.config, 'status --deliveries')}",
            [{"file": name, "rows": rows}],
        )


@_topic("intake", Reach.ANSWERS, is_error=True)
def store_is_whole(facts: Facts) -> Iterator[Notice]:
    """The archive has every file that the state lists, in its size, and no other."""
    try:
        facts.store.check(facts.state)
    except StoreError as error:
        yield Notice(str(error))


@_topic("intake", Reach.ANSWERS)
def forgetting_is_finished(facts: Facts) -> Iterator[Notice]:
    """No `forget` was cut short."""
    if facts.state.is_erasing:
        yield Notice(
            f"A `forget` is not finished, so the person is still in the store. To finish it: "
            f"{command(facts.config, 'run')}"
        )


@_topic("raw_hits", Reach.RUN)
def expiry_is_confirmed(facts: Facts) -> Iterator[Notice]:
    """Nothing that only `run --yes` may delete is waiting for it."""
    confirm = f"Nothing of that is deleted until you confirm it: {command(facts.config, 'run --yes')}"
    if text := expiring.describe_unconfirmed(facts.store, facts.state, facts.plan, facts.now):
        yield Notice(f"{text} {confirm}")
    if names := facts.plan.undeclared:
        yield Notice(
            f"No longer in `tables`, but with rows on expired days that nothing can rebuild: "
            f"{', '.join(names)}. {confirm}"
        )
    if names := expiring.newly_expiring(facts.store, facts.state):
        yield Notice(
            f"Now set to expire, and with rows on days that have expired: {', '.join(names)}. {confirm}"
        )


@_topic("raw_hits", Reach.ANSWERS, is_error=True)
def expired_days_are_whole(facts: Facts) -> Iterator[Notice]:
    """The days whose hits have expired still have their other tables."""
    if facts.plan.lost_for_good:
        yield Notice(str(lost_for_good(facts.plan.lost_for_good)))
    for table, days in facts.state.expiry.lost.items():
        if days:
            yield Notice(
                f"{table} has lost rows of the expired {describe_days(sorted(days))}, so figures can be too "
                f"low and old users count as new. Put a backup of it back, then: "
                f"{command(facts.config, 'verify --repair')}"
            )


@_topic("raw_hits", Reach.ANSWERS)
def days_are_built(facts: Facts) -> Iterator[Notice]:
    """Every finished day is built from all of its deliveries."""
    if facts.plan.stale and facts.state.days:
        yield Notice(
            f"Stale or not built: {describe_days(facts.plan.stale)}. Analyses leave them out, and their rows "
            f"in the tables may be old or missing. To build them: {command(facts.config, 'run')}"
        )


@_topic("raw_hits", Reach.ANSWERS)
def settings_are_applied(facts: Facts) -> Iterator[Notice]:
    """Every day was built under today's `usage.yaml`."""
    if days := facts.unexpired(records.days_under_other_settings(facts.store.catalog, facts.state)):
        yield Notice(
            f"Built under other settings: {describe_days(days)}. "
            f"To apply today's: {command(facts.config, f'redo {days[0]}')}"
        )


@_topic("raw_hits", Reach.ANSWERS)
def rules_are_current(facts: Facts) -> Iterator[Notice]:
    """Every day was built by the rules of this release."""
    if days := facts.unexpired(records.days_under_older_rules(facts.store.catalog, facts.state)):
        yield Notice(
            f"Built under another release's rules: {describe_days(days)}. "
            f"To apply this one's: {command(facts.config, f'redo {days[0]}')}"
        )


@_topic("raw_hits", Reach.ANSWERS)
def own_tables_are_built(facts: Facts) -> Iterator[Notice]:
    """Every table in `tables` is built as it is declared now."""
    if outdated := facts.plan.outdated:
        yield Notice(
            f"New or changed, so their rows may be old or missing: {', '.join(outdated)}. "
            f"To build them: {command(facts.config, 'run')}"
        )


@_topic("raw_hits", Reach.RUN)
def named_fields_exist(facts: Facts) -> Iterator[Notice]:
    """Some hit has each id and property that a dimension, metric, usage or table of yours takes."""
    since, known = records.known_fields(facts.state, facts.plan.fresh)
    for user, name in records.named_fields(facts.store.catalog) if since else ():
        if name not in known:
            near = nearest_field(name, known)
            hint = f"Did you mean `{near}`?" if near else "Check its spelling, and source.columns."
            yield Notice(
                f"{user} takes `{name}`, which no hit since {since} has had, so it is always null. {hint}",
                [{"setting": user, "field": name, "nearest": near or ""}],
            )


@_topic("raw_hits", Reach.ANSWERS)
def no_hits_are_waiting(facts: Facts) -> Iterator[Notice]:
    """No hits came too late for `task.start_date`."""
    if late := facts.plan.late:
        yield Notice(
            f"Left out as too late for task.start_date: {sum(late.values()):,} of the hits. "
            f"To take in the late hits: {command(facts.config, f'redo {min(late)}')}",
            [{"day": str(day), "hits": hits} for day, hits in late.items()],
        )


@_topic("raw_hits", Reach.RUN)
def clocks_are_right(facts: Facts) -> Iterator[Notice]:
    """No hits lie far before or after all the others."""
    plan = facts.plan

    def few(days: Sequence[date]) -> str:
        return f"{sum(map(plan.rows, days)):,} of the hits, on {describe_days(list(days))},"

    if early := facts.state.rejections.counts.get(TOO_EARLY, 0) if not facts.config.first_day else 0:
        yield Notice(
            f"Rejected as dated by wrong clocks, a year or more before the others: {early:,} of the hits. "
            "If they are real, set first_day to their day."
        )
    if plan.strays.early:
        yield Notice(
            f"{few(plan.strays.early)} lie before the others and may come from wrong clocks, so warm-up "
            f"counts from {plan.first_real_day}. To reject them, set first_day: {plan.first_real_day}"
        )
    if plan.strays.late:
        yield Notice(
            f"{few(plan.strays.late)} lie after the others and may come from wrong clocks. They wait until "
            "more hits reach their days."
        )


@_topic("hits", Reach.ANSWERS, is_error=True)
def some_hits_count(facts: Facts) -> Iterator[Notice]:
    """Not every hit is trash, and not every hit that counts is passive."""
    state, days = facts.state, facts.plan.fresh
    if facts.plan.stale or any(state.days[day].rows["clients_daily"] for day in days):
        return
    trash = status.reasons(state, days, "trash")
    if trash and not any(state.days[day].rows.get("hits") for day in days):
        why = "; ".join(f"{hits:,} for {reason}" for reason, hits in trash.items())
        yield Notice(
            f"Every hit is trash: {why}. Check `client_id` in source.columns, and the transforms. "
            f"Then: {command(facts.config, 'reset')}"
        )
    elif passive := status.reasons(state, days, "unsessionized").get(PASSIVE.reason):
        yield Notice(
            f"No hit is active, and {passive:,} are passive, so nobody counts as a user. Set source.passive "
            "to a condition that only emails, renewals and the like meet, or to false. "
            f"Then: {command(facts.config, 'reset')}"
        )


@_topic("profiles", Reach.RUN)
def most_people_are_active(facts: Facts) -> Iterator[Notice]:
    """At least half of all people have a hit that is not passive."""
    state, days = facts.state, facts.plan.fresh
    # The counts are changes, so they add up only if every day has them.
    if all(state.days[day].counts_of(PEOPLE) for day in days):
        people = status.summed_counts(state, days, PEOPLE)
        active, passive = people.get("active", 0), people.get("passive", 0)
        if passive > active > 0:
            is_log = all(source.format == "access_log" for source in facts.config.sources)
            yield Notice(
                f"{passive:,} of the {active + passive:,} people have only passive hits, and are no users. "
                + (_PASSIVE_IN_LOGS if is_log else _PASSIVE_MENDS)
            )


@_topic("hits", Reach.ANSWERS)
def amounts_have_rates(facts: Facts) -> Iterator[Notice]:
    """Every amount is in the project's currency, or has a rate to it."""
    state, own = facts.state, facts.plan.currency
    if days := [day for day in facts.plan.fresh if state.days[day].counts_of(money.WITHOUT_RATE)]:
        amounts = status.summed_counts(state, days, money.WITHOUT_RATE)
        named = ", ".join(f"{count:,} in {code}" for code, count in amounts.items())
        keys = "revenue.rates" if facts.config.revenue.currency else "revenue.currency and revenue.rates"
        mend = (
            f"To count them, set {keys}. Then: {command(facts.config, f'redo {open_days[0]}')}"
            if (open_days := facts.unexpired(days))
            else "Their days have expired, and are final."
        )
        yield Notice(
            f"Revenue leaves out the amounts with no rate to {own or 'a currency'}: {named}. {mend}",
            [{"currency": code, "amounts": count} for code, count in amounts.items()],
        )


@_topic("raw_hits", Reach.STATUS)
def volume_is_usual(facts: Facts) -> Iterator[Notice]:
    """The latest 28 days, and those of the last week's deliveries, each have within a factor of 3 of the hits
    that their weekday had in the 4 weeks before."""
    since, built = facts.now - DAY * _RECENTLY_DELIVERED_DAYS, facts.plan.fresh
    new = [day for each in facts.state.deliveries.values() if each.received > since for day in each.days]
    # A day without any hit is in no delivery, so the days between them count too.
    first, last = min(new, default=date.max), max(new, default=date.min)
    days = sorted({*built[-_RECENT_DAYS:], *(day for day in built if first <= day <= last)})
    if unusual := status.unusual_days(facts.plan, days):
        named = [f"{day} ({hits:,}, usually {usual:,})" for day, (hits, usual) in unusual.items()]
        more = f", and {len(named) - _NAMED_DAYS:,} earlier" if len(named) > _NAMED_DAYS else ""
        yield Notice(
            f"Days with unusually few or many hits: {', '.join(named[-_NAMED_DAYS:])}{more}.",
            [{"day": str(day), "hits": hits, "usual": usual} for day, (hits, usual) in unusual.items()],
        )


@_topic("profiles", Reach.CHECKS)
def ids_are_within_limits(facts: Facts) -> Iterator[Notice]:
    """No value is over `max_clients` and no client over `max_values`."""
    from usage_platform.store.files import scan_files
    from usage_platform.tables.id_links import over_limit

    dtypes = facts.store.catalog["id_links"].dtypes
    files = [file for day in facts.store.tables.files("id_links", facts.plan.fresh).values() for file in day]
    if files and (over := over_limit(scan_files(files, dtypes)).rows()):
        yield Notice(
            f"Over their stitching limits: {len(over):,} of the ids. They show here by a keyed hash. "
            f"To spell them out: {command(facts.config, 'status --ids')}",
            ({"field": name, "id": facts.state.pseudonym(value)} for name, value in over),
        )

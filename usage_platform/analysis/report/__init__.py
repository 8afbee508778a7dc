"""The week's figures on one HTML page, with no script and nothing to fetch."""

from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path

from usage_platform.analysis.answer import NothingToMeasureError
from usage_platform.analysis.charts.page import render, write_file
from usage_platform.analysis.history import History, Settings, read_history
from usage_platform.analysis.report import cohorts, listed, revenue, traffic, usage
from usage_platform.analysis.report.asking import Source
from usage_platform.analysis.report.cards import Card, Section, sentence
from usage_platform.analysis.report.coverage import WEEK
from usage_platform.analysis.report.rows import rows_section
from usage_platform.core.errors import StoreError, UsageError
from usage_platform.core.paths import make_folder, write_atomically
from usage_platform.store import Store
from usage_platform.store.files import remove_folder

_USERS = {
    "client": "a client: one cookie or device",
    "profile": "a person, on all of their devices",
    "account": "an account, with all of its people",
}


def write_report(config: Settings = None, path: Path | str = "report.html") -> Path:
    """Writes the report of the last whole day's week. Returns the path."""
    with read_history(config) as history:
        page = _render(history)
    return write_file(Path(path), page.encode())


def store_report(store: Store) -> date:
    """Replaces the report in the store's folder, without the lock. Returns the last day that was read."""
    with read_history(store.config) as history:
        page = _render(history)
    make_folder(store.report_file.parent)
    write_atomically(store.report_file, page.encode())
    # `forget` records the person before it deletes the report, so one of us deletes this page.
    if history.state.is_erasing or store.state.read().forgotten != history.state.forgotten:
        remove_folder(store.report_file.parent)
        raise StoreError("A `forget` was at work while the report was written, so it is not kept. Try again.")
    return history.last_day


def _render(history: History) -> str:
    source, config = Source(history), history.config
    coverage = source.coverage
    week, dimensions = coverage.up_to(WEEK), config.retention.by

    def section(title: str, about: str, *makers: Callable[[Source], Card | None]) -> Section:
        return Section(title, about, _cards(source, makers))

    sections = [
        section(
            "Usage",
            "How many users are active, and how often.",
            usage.activity_card,
            usage.segments_card,
        ),
        section(
            "What moved",
            f"WAU of {week} against the week before, from the largest change. A user counts under its "
            "latest value.",
            *(
                partial(usage.movers_card, dimension=name)
                for name in dict.fromkeys([*dimensions, "first_channel_group"])
            ),
        ),
        section(
            "Acquisition and pages",
            f"Where the users of {week} came from, and what they viewed.",
            traffic.newcomers_card,
            traffic.sessions_card,
            traffic.pages_card,
        ),
        section(
            "Retention",
            "The share of a cohort that was back in week n, which is days 7n to 7n+6. Only weeks that are "
            "over count. Intervals are 95%.",
            cohorts.new_cohorts_card,
            cohorts.existing_cohorts_card,
            cohorts.curve_card,
            *(partial(cohorts.dimension_card, dimension=name) for name in dimensions),
        ),
        section(
            "Revenue",
            "Of all hits, with renewals and refunds, and each order once.",
            revenue.channels_card,
            revenue.cohorts_card,
        ),
        section(
            "Funnels and experiments",
            "Only users whose window is over count. Intervals are 95%.",
            *(partial(listed.funnel_card, title=title) for title in config.report.funnels),
            *(partial(listed.experiment_card, title=title) for title in config.report.experiments),
        ),
        rows_section(history),
    ]
    return render(
        "report/report.html",
        title=f"Usage up to {coverage.last}",
        about=f"From the hits of {history.first_day} to {history.last_day}, in {config.timezone} days. "
        f"A user is {_USERS[config.analysis.level]}.",
        warnings=[*coverage.left_out, *history.warnings],
        tiles=[*usage.activity_tiles(source), *revenue.revenue_tiles(source)],
        sections=sections,
    )


def _cards(source: Source, makers: tuple[Callable[[Source], Card | None], ...]) -> list[Card]:
    """Leaves out the cards that have no data. One that cannot be made says why, and spoils no other."""
    cards = []
    for make in makers:
        try:
            cards.append(make(source))
        except NothingToMeasureError:
            continue
        except UsageError as error:
            cards.append(Card("Not shown", "", warnings=[sentence(error)]))
    return [card for card in cards if card]

"""The report's last section: where the delivered rows are, and why some count nowhere."""

from collections.abc import Mapping

from usage_platform.analysis.charts.labels import counted
from usage_platform.analysis.history import History
from usage_platform.analysis.report.cards import Card, Row, Section, Table, count_cell, share_cell
from usage_platform.config import Config
from usage_platform.config.models import Transform
from usage_platform.pipeline.status import make_ledger, reasons
from usage_platform.tables.hit_filter import FILTER, FILTER_REGEXP, HitFilter

_NAMED_VALUES = 3
_REASONS = {
    "no usable client_id": "No cookie or device id",
    "duplicate": "Sent twice",
    "other site": "Of another site",
    "not selected": "Outside the settings' selection",
    "crawler": "From a crawler",
    "passive": "Passive, such as a renewal or an email",
}


def rows_section(history: History) -> Section:
    state, plan = history.state, history.plan
    ledger, words = make_ledger(state, plan), _reasons_in_words(history.config)
    places = {
        "Kept as hits": ledger.hits,
        "Trashed": ledger.trash,
        **{f"Rejected: {why}": rows for why, rows in state.rejections.counts.items()},
        "Waiting: came too late for their day": ledger.too_late,
        "Waiting: dated after all the others": ledger.stray,
        "Waiting: their day is not over": ledger.unfinished,
        "Waiting: their day is not built": ledger.unbuilt,
        "Replaced by a later version of their file": ledger.replaced,
        "Erased on request": ledger.erased,
        "Expired": ledger.expired,
        "Lost with a damaged file": ledger.lost,
    }
    status = ["usage-platform status"]
    about = f"{counted(ledger.taken_in, 'row')} in all."
    cards = [
        Card("Delivered rows", about, tables=[_table("Where", places, ledger.taken_in)], commands=status)
    ]
    tables = [
        _table(head, {words.get(why, why): hits for why, hits in counts.items()}, ledger.taken_in)
        for head, kind in (("Trashed", "trash"), ("Kept, but in no session", "unsessionized"))
        if (counts := reasons(state, plan.open_days, kind))
    ]
    if tables:
        about = "Shares are of all delivered rows."
        cards.append(Card("Hits that make nobody active", about, tables=tables, commands=status))
    return Section("Data", "What became of every row, over all days.", cards)


def _table(head: str, counts: Mapping[str, int], whole: int) -> Table:
    rows = [
        Row(name, [count_cell(count), share_cell(count, whole)]) for name, count in counts.items() if count
    ]
    return Table([head, "Rows", "Share"], rows)


def _reasons_in_words(config: Config) -> dict[str, str]:
    filters = [each.reason for each in HitFilter(config).verdicts if each.status in (FILTER, FILTER_REGEXP)]
    rules = (f"Filter {n}: {_rule(transform)}" for n, transform in enumerate(config.transforms, 1))
    return _REASONS | dict(zip(filters, rules, strict=True))


def _rule(transform: Transform) -> str:
    field = transform.field.removesuffix(".raw").replace("_", " ").replace(".", " ")
    trashed, kept = ("is", "is not") if transform.type == "filter" else ("matches", "does not match")
    values = [f"“{value}”" for value in transform.values[:_NAMED_VALUES]]
    if more := len(transform.values) - len(values):
        values.append(counted(more, "other"))
    return f"{field} {trashed if transform.exclude else kept} {' or '.join(values)}"

"""Works out a source's settings from the first rows of its files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import polars as pl

from usage_platform.config.source import Source
from usage_platform.core import rare
from usage_platform.core.hit import mark_copies, slug
from usage_platform.sources.columns import Columns
from usage_platform.sources.formats import FORMATS
from usage_platform.sources.hits import digests, explain, to_hits
from usage_platform.sources.limits import Refusal
from usage_platform.sources.proposal import columns, revenue
from usage_platform.sources.proposal.sampling import Sample
from usage_platform.sources.survey import Survey, none_is_a_hit
from usage_platform.sources.values.series import as_text

# In these formats a product names its own amounts.
_OWN_AMOUNTS = ("native", "segment", "posthog", "mixpanel", "amplitude")
# Below this share of active hits, a product counts as tracked from the server alone.
_FEW_ACTIVE = 0.01
# What still happens without the user there.
_UNATTENDED = (
    "REGEXP_CONTAINS(event, '(?i)(mail|push|notification|sms).*(sent|deliver|bounce|open|click|receiv|spam)"
    "|renew|(invoice|payment|charge).?(paid|succeeded|failed)|refund|expired|trial.?ended|uninstall|app_remove"
    "|webhook|^[$]?(identify|set|group|groupidentify|alias|create_alias|merge)$')"
)


@dataclass(frozen=True)
class Proposal:
    path: str
    source: Source
    hits: pl.DataFrame  # of the sample's good rows
    rejected: pl.DataFrame  # `explain` of the others
    problem: str | None  # what `run` would stop at
    traits: list[str]  # the properties that describe a user
    possible_revenue: str | None = None  # a column of amounts that may be no revenue


def propose(path: str, samples: Sequence[Sample], encoding: str) -> Proposal:
    """The settings for samples of one format, and what they make of them."""
    name = samples[0].format
    form = FORMATS[name]
    found = (Columns(each.rows, form.reads, form.json_cells) for each in samples)
    cells = {} if name == "access_log" else columns.cells_of(list(found))
    mapping = columns.guess_native(cells) if name == "native" else {}
    settings: dict[str, Any] = {"format": name, "encoding": encoding, "columns": mapping}
    first = _tried(path, samples, settings)

    if not _has(first.hits, "ids.account_id") and (
        account := columns.guess_account(cells, list(mapping.values()))
    ):
        mapping["ids.account_id"] = account
    possible = None
    if name in _OWN_AMOUNTS and not _has(first.hits, "revenue"):
        events = _events(samples, first.source)
        if (guess := revenue.guess(cells, events if events.count() else None)) and guess.is_sure:
            mapping["revenue"], settings["revenue_events"] = guess.column, guess.events
        elif guess:
            possible = guess.column
    if first.hits.height and (~first.hits["is_passive"]).sum() < first.hits.height * _FEW_ACTIVE:
        settings["passive"] = _narrowed(name, first.hits)
    final = first if Source.model_validate(settings) == first.source else _tried(path, samples, settings)
    if final.hits.height and final.hits["is_passive"].all():
        final = _tried(path, samples, settings | {"passive": False})
    return replace(final, possible_revenue=possible)


def _tried(path: str, samples: Sequence[Sample], settings: dict[str, Any]) -> Proposal:
    """Reads the samples as `run` would read their files."""
    source = Source.model_validate(settings)
    hits, rejected, problems, traits = [], [], [], set[str]()
    for sample in samples:
        survey = Survey(source, "UTC", sample.name)
        try:
            survey.days(sample.rows)
            survey.conclude()
        except Refusal as refusal:
            problems.append(str(refusal))
        reading = asdict(survey.reading)
        reasons = explain(sample.rows, reading)
        good = sample.rows.filter(reasons["reason"].is_null())
        read, digest = rare.spread(to_hits(good, reading, b"")), digests(good, reading)
        if digest is not None:
            read = mark_copies(read, digest.is_not_null() & ~digest.is_first_distinct())
        hits.append(read)
        rejected.append(reasons.drop_nulls("reason"))
        traits |= _traits(survey, good)
    found, bad = pl.concat(hits, how="diagonal"), pl.concat(rejected)
    if bad.height and not found.height:
        problems.append(none_is_a_hit(*bad.row(0)[:2]))
    return Proposal(path, source, found, bad, next(iter(problems), None), sorted(traits & set(found.columns)))


def _traits(survey: Survey, rows: pl.DataFrame) -> set[str]:
    form = survey.form
    found = form.columns(rows, survey.reading)
    found.leaves(*form.inputs(*form.rules))  # what a rule reads is no trait
    names = [name for name, values in form.traits(found, survey.reading) if values.count()]
    if prefix := form.property_records.get("user_properties"):
        names += [prefix + name for name, _ in found.within("user_properties.")]
    return {f"properties.{slug(name)}" for name in names}


def _events(samples: Sequence[Sample], source: Source) -> pl.Series:
    """The event that each row names, rejected or not."""
    survey = Survey(source, "UTC")
    rule = survey.form.rules["event"]
    found = (survey.form.columns(each.rows, survey.reading, rule.inputs) for each in samples)
    return pl.concat(as_text(rule.compute(each, survey.reading, b"")).alias("") for each in found)


def _has(hits: pl.DataFrame, field: str) -> bool:
    return field in hits and hits[field].count() > 0


def _narrowed(name: str, hits: pl.DataFrame) -> str:
    """`source.passive` for a product of which the format's own rule would leave no activity."""
    if name == "access_log":
        return "event = 'asset'"
    is_marked = _has(hits, "properties.context_active")
    return _UNATTENDED + " OR properties.context_active = 'false'" * is_marked

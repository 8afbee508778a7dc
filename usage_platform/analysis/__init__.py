"""Answers from the tables, as polars frames. Each function takes an optional `config`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from usage_platform.analysis import bits28
    from usage_platform.analysis.activity import active_users
    from usage_platform.analysis.charts import chart
    from usage_platform.analysis.cohort_retention import retention
    from usage_platform.analysis.cohort_revenue import revenue
    from usage_platform.analysis.comparison import compare
    from usage_platform.analysis.conversion_credit import attribution
    from usage_platform.analysis.experiments import experiment
    from usage_platform.analysis.funnels import funnel
    from usage_platform.analysis.page_usage import pages
    from usage_platform.analysis.report import write_report
    from usage_platform.analysis.sql import query

__all__ = [
    "active_users",
    "attribution",
    "bits28",
    "chart",
    "compare",
    "experiment",
    "funnel",
    "pages",
    "query",
    "retention",
    "revenue",
    "write_report",
]

_HOMES = {
    "active_users": "activity",
    "attribution": "conversion_credit",
    "chart": "charts",
    "compare": "comparison",
    "experiment": "experiments",
    "funnel": "funnels",
    "pages": "page_usage",
    "query": "sql",
    "retention": "cohort_retention",
    "revenue": "cohort_revenue",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    """Loads each analysis on first use, so that none pays for another's libraries."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module

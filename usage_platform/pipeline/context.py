"""What is the same for all days of one build."""

from dataclasses import dataclass
from datetime import date

from usage_platform.core.days import DAY, days_between
from usage_platform.core.paths import AnyPath
from usage_platform.pipeline.rates import Rates
from usage_platform.tables.catalog import Catalog


@dataclass(frozen=True)
class BuildContext:
    catalog: Catalog
    run_id: str
    # Where days are staged, as `<table>/<day>/`.
    folder: AnyPath
    # The first day of the tables, and the last of this build.
    first_day: date
    last_day: date
    # The first day that is not stray.
    first_real_day: date
    currency: str | None
    rates: Rates
    # For each usage condition, the first day whose 28 days were all built with it.
    usage_since: dict[str, date]
    # The tables that are checked but not written, since the store holds their rows elsewhere.
    unwritten: frozenset[str]

    def before(self, day: date, days: int) -> list[date]:
        """The last so many of the tables' days before `day`."""
        return days_between(day - DAY * min(days, (day - self.first_day).days), day - DAY)

"""Failures that users can mend. The CLI prints their message and no traceback."""

from collections.abc import Mapping, Sequence
from datetime import date


class UsagePlatformError(Exception):
    """Something failed for a reason that the message names."""

    exit_code = 1


class UsageError(UsagePlatformError):
    """A wrong call: an unknown column, a missing path, a broken condition."""

    exit_code = 2


class ConfigError(UsageError):
    """A wrong `usage.yaml`."""


class InputError(UsagePlatformError):
    """A file or table of hits that cannot be read as it is."""


class AccessError(InputError):
    """A file may not be read. Unlike a fault of its content, that can end while the file stays the same."""


class SourceError(UsagePlatformError):
    """A whole source cannot be reached or listed."""


class StoreError(UsagePlatformError):
    """The store cannot be read or written."""


class DamagedStoreError(StoreError):
    """The state, the archive and the tables do not fit together."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause} Nothing was deleted. To mend the store: usage-platform verify --repair"


class PastLimitError(StoreError):
    """Archived rows turn out to be past a limit on deliveries."""

    def __init__(self, cause: str, delivery: str) -> None:
        super().__init__(cause, delivery)
        self.cause, self.delivery = cause, delivery

    def __str__(self) -> str:
        return f"{self.cause} Then take this one out: usage-platform withdraw {self.delivery}"


class RunError(UsagePlatformError):
    """A Dagster run failed."""


class UserTableError(UsagePlatformError):
    """The function of a user's own table failed, or returned rows that do not fit its declaration."""


class AuditError(UsagePlatformError):
    """A computed table broke one of its rules, and was not published."""

    def __init__(
        self, table: str, day: date | None, rule: str, sample: Sequence[Mapping[str, str]] = ()
    ) -> None:
        super().__init__(table, day, rule, sample)
        self.table, self.day, self.rule, self.sample = table, day, rule, sample

    def __str__(self) -> str:
        place = f"{self.table} of {self.day}" if self.day else self.table
        return f'{place} breaks the rule "{self.rule}". Nothing of this run was published.'

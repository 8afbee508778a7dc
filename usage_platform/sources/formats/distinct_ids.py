"""PostHog's and Mixpanel's `distinct_id`, which is a device's id until its user logs in."""

import polars as pl

from usage_platform.sources.values.series import first_of, only

# As the libraries make them up: a UUID, or in older releases five longer groups.
_GENERATED = r"^[0-9a-fA-F]{8,}(-[0-9a-fA-F]+){4}$"


def login(distinct_id: pl.Series, device_id: pl.Series, is_server: pl.Series) -> pl.Series:
    """The `distinct_id` where it is a user's, for events that do not say so.

    After a logout a device makes up a new one, and keeps its `device_id`.
    """
    is_made_up = device_id.is_not_null() & ~is_server & distinct_id.str.contains(_GENERATED)
    return only(distinct_id, distinct_id.ne_missing(device_id) & ~is_made_up)


def joined(user_id: pl.Series, one: pl.Series, other: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The `user_id` and `previous_id` of events, some of which say that `one` and `other` are one person."""
    user_id = first_of(user_id, other)
    return user_id, only(first_of(only(other, other != user_id), one), other.is_not_null())

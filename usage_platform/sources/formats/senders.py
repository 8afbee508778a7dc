"""Tells the hits that a server or a messaging service sent from those of a user's own device."""

import polars as pl

from usage_platform.sources.values.series import is_one_of, matches

# The makers name their libraries after the language: analytics-node, posthog-python, amplitude-go/1.0.
_SERVER_LIBRARY = (
    r"(?i)(^|[^a-z])(node|nodejs|python|ruby|rails|php|java|jdk|jvm|go|golang|rust|rs|elixir|clj|clojure"
    r"|net|dotnet|aspnetcore|server|edge|http|batch)([^a-z]|$)"
)
# What happens to a user, whoever reports it.
_PASSIVE_EVENTS = (
    *(f"email{what}" for what in ("sent", "delivered", "bounced", "opened", "linkclicked", "markedasspam")),
    *(f"pushnotification{what}" for what in ("sent", "delivered", "received", "bounced")),
    *("applicationuninstalled", "appuninstalled"),
)


def is_server_library(names: pl.Series) -> pl.Series:
    return matches(names, _SERVER_LIBRARY)


def is_passive_event(events: pl.Series) -> pl.Series:
    return is_one_of(events, _PASSIVE_EVENTS)

"""A seeded story of a made-up notes app, its true figures, its exports, and the demo project made from it."""

from dataclasses import replace
from datetime import date
from pathlib import Path

import polars as pl

from usage_platform.sample import truth
from usage_platform.sample.exports import write_export
from usage_platform.sample.story import tell_story

__all__ = ["SETTINGS", "tell_story", "truth", "write_export", "write_sample"]

SETTINGS = """\
# The settings of the demo. Every key is optional, and paths are relative to this file.
timezone: UTC

source:
  path: inbox  # Drop more files here, then `usage-platform run` again.
  # Renewals, refunds and emails are about a user, and make nobody active.
  passive: properties.is_from_server = 'true'

# Hits that match a filter go to the `trash` table.
transforms:
  - type: filter
    field: ip_address.raw
    values: [127.0.0.1, "::ffff:127.0.0.1"]
  - type: filter_regexp
    field: user_agent.raw
    values: [HeadlessChrome]

load:
  # Devices on which one user logged in are one person.
  stitching:
    - key: user_id
  ids: [user_id]

accounts:
  key: account_id

revenue:
  currency: USD
  rates: {EUR: 1.08, GBP: 1.25, JPY: 0.0068}

clients:
  # Adds a `plan` column beside os, country and the other dimensions.
  dimensions: [properties.plan]
  # Adds days_purchased_bits and days_since_purchased to `clients_last_seen`.
  usage:
    purchased: event = 'purchase'
    wrote: event = 'note_created'

retention:
  weeks: 6
  by: [os, country, plan]

report:
  funnels:
    Signup:
      steps: [pageview, signup_started, signed_up, note_created]
  experiments:
    Guided tour:
      exposure: experiment_viewed
      branch: properties.variant
      metrics: [purchase, days_active, revenue]
      # The server knows a person by their login, and not by their devices.
      level: profile
"""


def write_sample(folder: Path, last_day: date, days: int = 70, seed: int = 28) -> None:
    """Writes `usage.yaml`, and in `inbox/` a Parquet file of the hits that arrived on each day."""
    story = tell_story(last_day, days, seed)
    # An early stray would have the demo spend its time on empty days.
    write_export(replace(story, events=story.events.filter(~pl.col("is_stray"))), "native", folder / "inbox")
    (folder / "usage.yaml").write_text(SETTINGS, encoding="utf-8")

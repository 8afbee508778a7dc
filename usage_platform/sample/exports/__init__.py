"""Writes a story as each maker's export lays it out."""

from pathlib import Path

from usage_platform.sample.exports import amplitude, ga4, mixpanel, native, posthog, segment, snowplow
from usage_platform.sample.story import Story

WRITERS = {
    "segment": segment.write,
    "ga4": ga4.write,
    "snowplow": snowplow.write,
    "posthog": posthog.write,
    "mixpanel": mixpanel.write,
    "amplitude": amplitude.write,
    "native": native.write,
}


def write_export(story: Story, format: str, folder: Path) -> None:
    """Writes one file for each day into the folder. `format` is a key of `WRITERS`."""
    folder.mkdir(parents=True, exist_ok=True)
    WRITERS[format](story.events, folder)

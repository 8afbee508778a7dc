"""One module per `source.format`. To add a format, write its `FORMAT` and list it here and in `Source`."""

from usage_platform.sources.formats import (
    access_log,
    amplitude,
    ga4,
    mixpanel,
    native,
    posthog,
    segment,
    snowplow,
)
from usage_platform.sources.formats.format import Format

# `native` has no signature and so comes last.
FORMATS: dict[str, Format] = {
    "snowplow": snowplow.FORMAT,
    "ga4": ga4.FORMAT,
    "segment": segment.FORMAT,
    "amplitude": amplitude.FORMAT,
    "posthog": posthog.FORMAT,
    "mixpanel": mixpanel.FORMAT,
    "access_log": access_log.FORMAT,
    "native": native.FORMAT,
}

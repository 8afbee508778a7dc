"""The settings of one source of hits."""

import codecs
from typing import Annotated, Literal

from pydantic import Field, field_validator

from usage_platform.config import kinds
from usage_platform.config.kinds import AnyCase
from usage_platform.config.section import Section


class Source(Section):
    path: kinds.Location | None = None
    table: kinds.TablePath | None = None
    format: Annotated[Literal["native", "snowplow", "ga4", "segment", "access_log"], AnyCase] = "native"
    site_id: str | None = None
    timezone: kinds.TimeZone = "UTC"
    columns: Annotated[dict[kinds.HitField, str], kinds.DistinctKeys] = Field(default={})
    date_order: Annotated[Literal["dmy", "mdy"], AnyCase] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    heartbeat_seconds: float = Field(default=10, gt=0, le=3600)
    # What becomes of the rows that a corrected file no longer has.
    rewritten: Annotated[Literal["keep", "drop"], AnyCase] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str) -> str:
        try:
            "".encode(given)
        except (LookupError, ValueError):
            raise ValueError(f"{given!r} is no text encoding; try utf-8, utf-16 or cp1252") from None
        return codecs.lookup(given).name.removesuffix("-sig")

    @property
    def name(self) -> str:
        """Tells this source from the others in a list."""
        return f"{self.site_id or ''}:{self.format}"

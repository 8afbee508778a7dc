"""The settings of one source of hits."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from usage_platform.config import kinds
from usage_platform.config.kinds import AnyCase
from usage_platform.config.section import Section

FormatName = Literal["native", "snowplow", "ga4", "segment", "posthog", "mixpanel", "amplitude", "access_log"]


class Source(Section):
    path: kinds.Location | None = None
    table: kinds.TablePath | None = None
    format: Annotated[FormatName, AnyCase] = "native"
    site_id: str | None = None
    timezone: kinds.TimeZone = "UTC"
    columns: Annotated[dict[kinds.HitField, str], kinds.DistinctKeys] = Field(default={})
    date_order: Annotated[Literal["dmy", "mdy"], AnyCase] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    heartbeat_seconds: float = Field(default=10, gt=0, le=3600)
    log_format: str | None = None
    # Unset, every amount is revenue.
    revenue_events: Annotated[tuple[str, ...], kinds.OneOrMore] = ()
    # Which hits are passive: a condition, or `false` for none. Unset, the format decides.
    passive: Literal[False] | str | None = None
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

    @field_validator("columns")
    @classmethod
    def _no_derived_field(cls, given: dict[str, str]) -> dict[str, str]:
        if "original_revenue" in given:
            raise ValueError("`original_revenue` follows from `revenue`. Name the column for `revenue`.")
        return given

    @field_validator("passive", mode="before")
    @classmethod
    def _condition_or_false(cls, given: object) -> object:
        word = str(given).strip().lower()
        if word in ("false", "no", "off", "none"):
            return False
        if word in ("true", "yes", "on") or not isinstance(given, str | None):
            raise ValueError("this takes `false` or a condition, such as \"event = 'Email Delivered'\".")
        return given

    @model_validator(mode="after")
    def _log_format_needs_a_log(self) -> Self:
        if self.log_format is not None and self.format != "access_log":
            raise ValueError("only an access log has a `log_format`. Add `format: access_log`.")
        return self

    @property
    def name(self) -> str:
        """Tells this source from the others in a list."""
        return f"{self.site_id or ''}:{self.format}"

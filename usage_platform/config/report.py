"""The `report` section: the funnels and experiments that the report shows, by their titles."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from usage_platform.config import kinds
from usage_platform.config.kinds import AnyCase, OneOrMore
from usage_platform.config.section import Section


class Question(Section):
    """Each key is the command's option of that name."""

    by: Annotated[tuple[str, ...], OneOrMore] = ()
    where: str | None = None
    level: Annotated[Literal["client", "profile", "account"], AnyCase] | None = None


class Funnel(Question):
    steps: tuple[str, ...]
    window: str = "7d"

    @model_validator(mode="after")
    def _has_two_steps(self) -> Self:
        if len(self.steps) < 2:
            raise ValueError("a funnel needs two steps or more, as in `steps: [pageview, purchase]`.")
        return self


class Experiment(Question):
    metrics: Annotated[tuple[str, ...], OneOrMore]
    exposure: str | None = None
    branch: str | None = None
    enrolment: str | None = None
    window: str | None = None
    split: str | None = None
    against: str | None = None
    start: kinds.DateText | None = Field(default=None, alias="from")
    end: kinds.DateText | None = Field(default=None, alias="to")

    @model_validator(mode="after")
    def _enrols_in_one_way(self) -> Self:
        if not bool(self.exposure) == bool(self.branch) != bool(self.enrolment):
            raise ValueError("give either `exposure` and `branch`, or `enrolment`.")
        return self


class Report(Section):
    funnels: dict[str, Funnel] = Field(default={})
    experiments: dict[str, Experiment] = Field(default={})

"""`usage.yaml` as pydantic models."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Discriminator, Field, PrivateAttr, Tag, field_validator

from usage_platform.config import kinds
from usage_platform.config.document import Document, Place
from usage_platform.config.kinds import AnyCase, Distinct, OneOrMore
from usage_platform.config.report import Report
from usage_platform.config.section import Section
from usage_platform.config.source import Source
from usage_platform.core import names
from usage_platform.core.errors import ConfigError
from usage_platform.core.hit import DIMENSIONS

# The keys of `load` that rename a table in BigQuery, and their tables.
TABLE_ID_KEYS = {
    "table_id": "hits",
    "table_id_longterm": "hits_longterm",
    "table_id_trash": "trash",
    "table_id_user_history": "user_history",
    "table_id_profiles": "profiles",
}

Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]


class Task(Section):
    type: Annotated[Literal["do_sessionize"], AnyCase] = "do_sessionize"
    slack_channel: str | None = None
    slack_on_failure: bool = True
    start_date: kinds.DateText | None = None
    end_date: kinds.DateText = "today"


class Extract(Section):
    custom_where: str | None = None


class Transform(Section):
    type: Annotated[Literal["filter", "filter_regexp"], AnyCase] = "filter"
    exclude: bool = True
    field: kinds.RuleField
    values: Annotated[tuple[str, ...], OneOrMore]


class Deduplicate(Section):
    type: Annotated[Literal["redo", "reset"], AnyCase] = "redo"
    start_date: kinds.DateText | None = None


class Where(Section):
    field: kinds.RuleField
    operator: kinds.Operator = "="
    value: str | tuple[str, ...] | None = None


class StitchingKey(Section):
    key: kinds.IdKey
    include: bool = True
    regexp: kinds.Regexp | None = None
    max_clients: int = Field(default=100, ge=1)
    max_values: int = Field(default=5, ge=1)


class Load(Section):
    project_id: kinds.ProjectId | None = None
    dataset_id: kinds.DatasetId | None = None
    table_id: kinds.TableId | None = None
    table_id_longterm: kinds.TableId | None = None
    table_id_trash: kinds.TableId | None = None
    table_id_user_history: kinds.TableId | None = None
    table_id_profiles: kinds.TableId | None = None
    site_id: str | None = None
    where: Annotated[tuple[Where, ...], OneOrMore] = ()
    stitching: Annotated[tuple[StitchingKey, ...], OneOrMore] = ()
    ids: Annotated[tuple[kinds.IdKey, ...], OneOrMore, Distinct] = ()


class StoreSettings(Section):
    type: Annotated[Literal["parquet", "bigquery"], AnyCase] = "parquet"
    path: kinds.Location = "warehouse"
    # BigQuery only: how long a killed run keeps the lock, and how long one statement may take.
    lease_seconds: int = Field(default=900, ge=1, le=21_600)
    keep_raw: kinds.Period | None = None


class Sessions(Section):
    timeout_minutes: float = Field(default=30, gt=0, le=1440)
    crawlers: bool = False
    split_on_campaign: bool = False
    own_domains: Annotated[tuple[str, ...], OneOrMore] = ()
    metrics: Annotated[dict[kinds.ColumnName, str], kinds.DistinctKeys] = Field(default={})


class ComputedDimension(Section):
    name: kinds.ColumnName
    sql: str


# The tags show in the places of pydantic's errors, from which loading removes them.
DimensionEntry = Annotated[
    Annotated[str, Tag("str")] | Annotated[ComputedDimension, Tag("[computed]")],
    Discriminator(lambda given: "[computed]" if isinstance(given, dict | ComputedDimension) else "str"),
]


class Clients(Section):
    dimensions: Annotated[tuple[DimensionEntry, ...], OneOrMore] = ()
    metrics: Annotated[dict[kinds.ColumnName, str], kinds.DistinctKeys] = Field(default={})
    usage: Annotated[dict[kinds.UsageName, str], kinds.DistinctKeys] = Field(default={})

    @field_validator("dimensions")
    @classmethod
    def _as_fields(cls, given: tuple[DimensionEntry, ...]) -> tuple[DimensionEntry, ...]:
        """Spells each name as its hit field, and leaves out the dimensions that every project has."""
        entries = (kinds.dimension_field(each) if isinstance(each, str) else each for each in given)
        return tuple(entry for entry in dict.fromkeys(entries) if entry not in DIMENSIONS.values())


class Retention(Section):
    weeks: int = Field(default=6, ge=1, le=104)
    by: Annotated[tuple[kinds.Dimension, ...], OneOrMore, Distinct] = ("os", "country", "normalized_channel")


class Revenue(Section):
    currency: kinds.Currency | None = None
    # What one unit of another currency is worth in `currency`, or the path of a file of such rates by date.
    rates: Annotated[dict[kinds.Currency, kinds.Rate], kinds.DistinctKeys] | str = Field(default={})


class Analysis(Section):
    level: Annotated[Literal["client", "profile", "account"], AnyCase] = "client"


class Accounts(Section):
    key: kinds.IdKey | None = None


class Engine(Section):
    type: Annotated[Literal["local", "dask"], AnyCase] = "local"
    address: str | None = None
    shards: int | None = Field(default=None, ge=1, le=100)


class Config(Section):
    """The settings of one project. `load_config` gives it with absolute paths."""

    task: Task = Task()
    extract: Extract = Extract()
    transforms: Annotated[tuple[Transform, ...], OneOrMore] = ()
    deduplicate: Deduplicate | None = None
    load: Load = Load()
    timezone: kinds.TimeZone = "UTC"
    week_start: Annotated[Weekday, AnyCase] = "monday"
    first_day: kinds.FixedDay | None = None
    sources: Annotated[tuple[Source, ...], OneOrMore] = Field(default=(Source(path="inbox"),), alias="source")
    store: StoreSettings = StoreSettings()
    sessions: Sessions = Sessions()
    clients: Clients = Clients()
    retention: Retention = Retention()
    revenue: Revenue = Revenue()
    analysis: Analysis = Analysis()
    accounts: Accounts = Accounts()
    # By the name that `query` knows each by.
    lookups: Annotated[dict[kinds.ColumnName, str], kinds.DistinctKeys] = Field(default={})
    report: Report = Report()
    engine: Engine = Engine()
    tables: Annotated[tuple[str, ...], OneOrMore] = ()

    # Set by `load_config`, not by the file.
    file: Path | None = None
    directory: Path = Path()
    _document: Document = PrivateAttr(default_factory=Document)

    def read_from(self, document: Document, directory: Path) -> "Config":
        """A copy that knows where its settings stand."""
        config = self.model_copy(update={"file": document.file, "directory": directory})
        config._document = document
        return config

    def error(self, place: Place, message: str) -> ConfigError:
        """An error that names the file, line and key of a setting."""
        return self._document.error(place, message)

    @property
    def dimensions(self) -> dict[str, str]:
        """Each dimension's column name, and the hit field or the SQL that it comes from."""
        return DIMENSIONS | dict(
            (names.dimension_column(each), each) if isinstance(each, str) else (each.name, each.sql)
            for each in self.clients.dimensions
        )

    @property
    def first_weekday(self) -> int:
        """`week_start` as Python counts days: Monday is 0."""
        return get_args(Weekday).index(self.week_start)

    @property
    def stitching_keys(self) -> tuple[StitchingKey, ...]:
        return tuple(key for key in self.load.stitching if key.include)

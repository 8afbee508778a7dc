"""What every section of `usage.yaml` shares."""

from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_keys(cls, given: object) -> object:
        """A key with nothing after it counts as not given, but for `value: null` in `load.where`."""
        if not isinstance(given, dict):
            return given
        known = {info.alias or name for name, info in cls.model_fields.items()} - {"value"}
        return {key: value for key, value in given.items() if value is not None or key not in known}

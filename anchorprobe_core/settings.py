"""The base of every group of settings."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from anchorprobe_core.errors import unknown

Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Settings(BaseModel):
    """Frozen and checked on construction; an unknown key is refused with the nearest known one."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                context = {"key": key, "message": unknown("key", key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "{message}", context)
        return given

    def identity(self, *without: str) -> dict[str, Any]:
        """The settings as part of a stored key. Defaults are left out, so new settings leave keys valid."""
        return self.model_dump(mode="json", exclude=set(without), exclude_defaults=True)

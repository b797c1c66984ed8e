"""The base classes of specs and payloads."""

from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

Params: TypeAlias = dict[str, Any]
"""One trial's JSON values by parameter name. It holds only the parameters that the trial uses."""

Shape: TypeAlias = tuple[int, ...]
"""One sample's shape, without the batch axis."""

CodeReference = Annotated[str, Field(pattern=r"^.+\.py:[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$")]
"""`file.py:name`, or `file.py:Class.method`."""


class Strict(BaseModel):
    """Something users write: an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        # Pydantic's own error does not carry the valid keys, which the message needs.
        for key in given:
            if key not in cls.model_fields:
                context = {"key": str(key), "valid": list(cls.model_fields)}
                raise PydanticCustomError("unknown_key", "Unknown key {key}", context)
        return given


class Payload(BaseModel):
    """Something the service writes: unknown keys are ignored, so that an older client reads a newer server."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

"""The base classes of specs and payloads."""

from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict

Params: TypeAlias = dict[str, Any]
"""One trial's JSON values by parameter name. It holds only the parameters that the trial uses."""

Shape: TypeAlias = tuple[int, ...]
"""One sample's shape, without the batch axis."""


class Strict(BaseModel):
    """Something users write: an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )


class Payload(BaseModel):
    """Something the service writes: unknown keys are ignored, so that an older client reads a newer server."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

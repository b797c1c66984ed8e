"""The base classes of specs and payloads."""

from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, PydanticCustomError

from cnntune.spec.field_docs import field_docs

Params: TypeAlias = dict[str, Any]
"""One trial's JSON values by parameter name. It holds only the parameters that the trial uses."""

Shape: TypeAlias = tuple[int, ...]
"""One sample's shape, without the batch axis."""

CodeReference = Annotated[str, Field(pattern=r"^.+\.py:[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$")]
"""`file.py:name`, or `file.py:Class.method`."""


class _Documented(BaseModel):
    """A model whose JSON Schema describes each field by the docstring under it."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, text in field_docs(cls).items():
            if name in properties:
                properties[name]["description"] = text
        return schema


class Strict(_Documented):
    """Something users write: an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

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


class Payload(_Documented):
    """Something the service writes: unknown keys are ignored, so that an older client reads a newer server."""


class RequestBody(Strict):
    """The JSON body of a request."""

    # FastAPI warns of a body whose model is built later than its route.
    model_config = ConfigDict(defer_build=False)

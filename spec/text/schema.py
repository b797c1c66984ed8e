"""The spec's JSON Schema, made from the same classes that validate it."""

from functools import cache
from typing import Any

from pydantic.json_schema import models_json_schema

from cnntune.spec.backbones.sections import ChosenBackbone, Head
from cnntune.spec.language.ranges import Between, FollowingEnd, Reference, Values
from cnntune.spec.network.layers import ALIASES, LAYERS
from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.sections.search import SearchSpec

Schema = dict[str, Any]


@cache
def spec_schema() -> Schema:
    """The schema that editors check a spec against: Pydantic's, widened by the search language and the shorthands."""
    definitions = _searchable_definitions()
    definitions |= _definitions(SearchSpec, Values, Between, Reference, FollowingEnd) | _language()
    for end in ("min", "max"):
        definitions["Between"]["properties"][end]["anyOf"].append(_ref("FollowingEnd"))
    _describe_model_section(definitions)
    definitions["DatasetSpec"]["properties"]["image_size"]["anyOf"].append({"type": "integer", "minimum": 1})
    spec = definitions.pop("SearchSpec")
    spec["properties"]["training"] = _ref("Recipe")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **spec, "$defs": definitions}


def _searchable_definitions() -> dict[str, Schema]:
    """The recipe, backbones, heads and layers, in which any value may be searched."""
    definitions = _definitions(Recipe, ChosenBackbone, Head, *LAYERS.values())
    for definition in definitions.values():
        properties = definition.get("properties", {})
        definition["properties"] = {key: _searchable(value) for key, value in properties.items()}
    for name in LAYERS:
        spellings = [name, *(alias for alias, meant in ALIASES.items() if meant == name)]
        definitions[name]["properties"] |= {"type": {"enum": spellings}, "name": {"type": "string"}}
        definitions[name]["required"] = ["type", *definitions[name].get("required", [])]
    recipe = definitions["Recipe"]["properties"]
    for key, shorthand in (("optimizer", "string"), ("schedule", "string"), ("early_stopping", "boolean")):
        recipe[key]["anyOf"].append({"type": shorthand})
    return definitions


def _describe_model_section(definitions: dict[str, Schema]) -> None:
    """Pydantic sees only lists and mappings under `model`, since the compiler is what reads them."""
    model = definitions["ModelSpec"]["properties"]
    model["layers"] = _ref("Layers")
    backbone = {"anyOf": [definitions["ChosenBackbone"]["properties"]["name"], _ref("ChosenBackbone")]}
    model["backbone"] |= {"anyOf": [{"const": "auto"}, backbone, {"type": "array", "items": backbone}]}
    model["teacher"] |= backbone
    model["head"] = _ref("Head")
    definitions["ScratchSpec"]["properties"] = {"layers": _ref("Layers"), "training": _ref("Recipe")}


def _definitions(*models: Any) -> dict[str, Schema]:
    return dict(models_json_schema([(model, "validation") for model in models])[1]["$defs"])


def _searchable(fixed: Schema) -> Schema:
    """The schema of a value that is either `fixed` or searched."""
    if "discriminator" in fixed:
        # A searched or absent `type` can match several branches.
        fixed = {"anyOf": fixed["oneOf"]}
    notes: Schema = {key: fixed[key] for key in ("description", "default") if key in fixed}
    return {"anyOf": [fixed, _ref("Searched")], **notes}


def _language() -> dict[str, Schema]:
    """The definitions of a searched value, and of a list of layers and blocks."""

    def one_of(option: Schema) -> Schema:
        return _keys(
            {"one_of": {"type": "object", "additionalProperties": option}, "name": {"type": "string"}}, "one_of"
        )

    blocks = [
        _keys({"repeat": _searchable({"type": "integer"}), "layers": _ref("Layers")}, "repeat", "layers"),
        _keys({"residual": _ref("Layers")}, "residual"),
        one_of({"anyOf": [_ref("Layers"), {"type": "null"}]}),
        {"type": "object", "properties": {"type": _ref("Searched")}, "required": ["type"]},
        {"enum": [*LAYERS, *ALIASES]},
    ]
    return {
        "Searched": {"anyOf": [_ref("Values"), _ref("Between"), _ref("Reference"), one_of({})]},
        "Layers": {"type": "array", "items": {"anyOf": [*map(_ref, LAYERS), *blocks]}},
    }


def _keys(properties: Schema, *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}

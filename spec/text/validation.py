"""Turns Pydantic's errors into faults that say where the spec is wrong, and how to mend it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from cnntune.spec.errors import Fault, InputError, suggest

Model = TypeVar("Model", bound=BaseModel)

_LONGEST_QUOTED_VALUE = 60
_KEY_HINTS = {
    "input_shape": "The input shape comes from the data set: remove this key, and set dataset.image_size instead.",
    "lr": "Did you mean learning_rate?",
}


def validate(model: type[Model], given: Any, place: str = "") -> Model:
    """Reads `given` as the model. Raises InputError, with places that start at `place`."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InputError(faults=faults_of(error.errors(), given, place)) from None


def faults_of(errors: Iterable[Mapping[str, Any]], given: Any, place: str = "") -> list[Fault]:
    """One fault for each place, however many branches of a union refused it."""
    by_place: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for error in errors:
        by_place[_place_of(error, given, place)].append(error)
    innermost = [
        field for field in by_place if not any(other.startswith((f"{field}.", f"{field}[")) for other in by_place)
    ]
    return [Fault(field=field, message=_message(by_place[field])) for field in innermost]


def join_place(place: str, key: str | int) -> str:
    """The place of a key or an index inside `place`, as in `model.layers[0]`."""
    if isinstance(key, int):
        return f"{place}[{key}]"
    if place:
        return f"{place}.{key}"
    return key


def _place_of(error: Mapping[str, Any], given: Any, place: str) -> str:
    # A location also holds the names of union branches: keep only the steps that exist in the input.
    for step in error["loc"]:
        in_mapping = isinstance(given, dict) and step in given
        in_list = isinstance(given, list | tuple) and isinstance(step, int) and step < len(given)
        if in_mapping or in_list:
            given = given[step]
            place = join_place(place, step)
    if error["type"] == "missing":
        return join_place(place, error["loc"][-1])
    if error["type"] == "unknown_key":
        return join_place(place, error["ctx"]["key"])
    return place


def _message(errors: list[Mapping[str, Any]]) -> str:
    first = errors[0]
    context = first.get("ctx", {})
    if first["type"] == "unknown_key":
        return f"Unknown key. {_KEY_HINTS.get(context['key']) or suggest(context['key'], context['valid'])}"
    if first["type"] == "missing":
        return "This is required: add it."
    if first["type"] == "value_error":
        return str(context["error"])
    if first["type"] == "union_tag_invalid":
        return f"Unknown type {context['tag']!r}. {suggest(context['tag'], _quoted(context['expected_tags']))}"
    if first["type"] == "literal_error" and len(errors) == 1 and isinstance(first["input"], str):
        return f"Unknown value {first['input']!r}. {suggest(first['input'], _quoted(context['expected']))}"
    wanted = " or ".join(dict.fromkeys(_wanted(error) for error in errors))
    found = str(first["input"])[:_LONGEST_QUOTED_VALUE]
    return f"{wanted[0].upper()}{wanted[1:]}, not {found!r}.".replace("or should be", "or")


def _wanted(error: Mapping[str, Any]) -> str:
    """Pydantic's message in plainer words, such as "should be a whole number"."""
    if error["type"] in ("model_type", "dict_type", "model_attributes_type"):
        return "should be keys with values"
    text = str(error["msg"]).replace("valid tuple", "list").replace("a valid integer", "a whole number")
    return re.sub(r"^Input |, unable to .*|, got a .*|valid ", "", text)


def _quoted(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text)

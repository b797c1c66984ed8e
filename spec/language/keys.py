"""What a key's type says about how its value is to be read."""

from collections.abc import Iterator
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from cnntune.spec.network.layers import LAYERS
from cnntune.spec.sections.recipe import Recipe


@cache
def keys_of_own_names() -> frozenset[str]:
    """The keys under `training` that take a mapping by the user's own names, such as those of classes."""
    return frozenset(
        key
        for key, field in Recipe.model_fields.items()
        if dict in map(get_origin, (field.annotation, *get_args(field.annotation)))
    )


@cache
def whole_number_keys() -> frozenset[str]:
    """The keys that take no fractions, so that `{min: 1, max: 4}` means four values there and a continuum elsewhere."""
    keys: dict[str, set[Any]] = {}
    models: list[type[BaseModel]] = [Recipe, *LAYERS.values()]
    # The list grows as the loop finds nested sections.
    for model in models:
        for key, field in model.model_fields.items():
            types = set(_types_in(field.annotation))
            keys.setdefault(key, set()).update(types)
            models += [kind for kind in types if issubclass(kind, BaseModel) and kind not in models]
    return frozenset(key for key, types in keys.items() if int in types and float not in types)


def _types_in(annotation: Any) -> Iterator[type]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _types_in(argument)
    elif isinstance(annotation, type):
        yield annotation

"""Puts models together, and finds what is inside one."""

from collections.abc import Iterator, Sequence

import keras


def average(members: Sequence[keras.Model]) -> keras.Model:
    """One plain model that gives the mean of their outputs."""
    if len(members) == 1:
        return members[0]
    inputs = keras.Input(members[0].input_shape[1:], name="input")
    # Members often share a name, which Keras refuses.
    renamed = [keras.Sequential([member], name=f"member_{number}") for number, member in enumerate(members, 1)]
    mean = keras.layers.Average(dtype="float32", name="average")([member(inputs) for member in renamed])
    return keras.Model(inputs, mean, name="ensemble")


def all_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """The model and every layer in it, at any depth.

    It looks through attributes, since a plain layer can hold a model but has no `layers` that list it.
    """
    seen: set[int] = set()
    waiting: list[object] = [model]
    while waiting:
        part = waiting.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, keras.Layer):
            yield part
            waiting += vars(part).values()
        elif isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, list | tuple):
            waiting += part


def forget_compilation(model: keras.Model) -> None:
    """Makes the model, and each model inside it, uncompiled.

    Otherwise Keras stores each one's optimizer state, and needs its loss and metrics to load it.
    """
    for part in list(all_layers(model)):
        if isinstance(part, keras.Model) and part.compiled:
            # Not the model's own method, which a subclass may have given other arguments.
            keras.Model.compile(part, optimizer=None, jit_compile=False)
            part.compiled = False

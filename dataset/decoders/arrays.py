"""Packs arrays of images, signals or flat vectors."""

from typing import Literal

import numpy as np

from cnntune.dataset.context import NOT_FINITE, PIXEL_SCALING, Array, ImportContext, Listing, Packed
from cnntune.dataset.labelling.arraysets import Parts, reading
from cnntune.dataset.packed.writer import Writer
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.sections.dataset import ImportOptions, Scaling

_MANY_BANDS = 16

Values = Literal["bytes", "0-255", "0-1", "other"]
_SCALINGS: dict[Values, Scaling] = {"bytes": PIXEL_SCALING, "0-255": PIXEL_SCALING, "0-1": Scaling()}


def pack_arrays(parts: Parts, listing: Listing, context: ImportContext) -> Packed:
    shape = parts[0][0].shape[1:]
    values = _survey(parts, context) if len(shape) > 1 and context.options.layout != "signal" else "other"
    _choose_layout(shape, values, context)
    if context.options.layout != "image":
        values = "other"
    dtype = np.uint8 if values == "bytes" else np.float32
    row_shape = arrange(np.zeros((1, *shape), dtype), context.options).shape[1:]
    unlabelled = _unlabelled(listing.labels)
    done = 0
    with Writer(context, row_shape, dtype, _SCALINGS.get(values)) as writer:
        writer.expect(len(unlabelled))
        for part, _ in parts:
            with reading(part.name):
                for block in part.blocks(context.folder):
                    usable = ~unlabelled[done : done + len(block)] & _finite(block)
                    for index in np.flatnonzero(~usable):
                        context.fail(listing.source(done + int(index)), NOT_FINITE)
                    if usable.any():
                        samples = (block if usable.all() else block[usable]).astype(dtype, copy=False)
                        writer.add_samples(done + np.flatnonzero(usable), arrange(samples, context.options))
                    done += len(block)
                    context.progress(done, len(unlabelled))
        return writer.finish("arrays" if values == "other" else "images")


def arrange(samples: Array, options: ImportOptions) -> Array:
    """Gives a block of samples the axes and the size that they are packed with."""
    if options.channels == "first":
        samples = np.moveaxis(samples, 1, -1)
    if (options.layout, samples.ndim) in (("image", 3), ("signal", 2)):
        samples = samples[..., None]
    if options.layout != "image":
        return samples
    if options.color == "rgb" and samples.shape[-1] in (1, 4):
        samples = samples.repeat(3, axis=-1) if samples.shape[-1] == 1 else samples[..., :3]
    elif options.color == "grayscale" and samples.shape[-1] in (3, 4):
        grey = samples[..., :3] @ np.array([[0.299], [0.587], [0.114]], np.float32)
        samples = grey.round().astype(np.uint8) if samples.dtype == np.uint8 else grey
    if options.image_size and options.image_size != samples.shape[1:3]:
        from cnntune.dataset.decoders.images import resize_array

        samples = np.stack([resize_array(sample, options.image_size, options.fit) for sample in samples])
    return samples


def _finite(block: Array) -> Array:
    if block.dtype.kind != "f":
        return np.ones(len(block), bool)
    with np.errstate(over="ignore"):
        return np.asarray(np.isfinite(block.astype(np.float32, copy=False)).reshape(len(block), -1).all(axis=1))


def _unlabelled(labels: Array) -> Array:
    return ~_finite(labels) if len(labels) else np.zeros(0, bool)


def _survey(parts: Parts, context: ImportContext) -> Values:
    """Whether the values look like pixels. It stops at the first one that cannot be a pixel."""
    highest, whole = 0.0, True
    for part, _ in parts:
        if part.dtype == np.uint8 and highest > 1:
            continue
        with reading(part.name):
            for block in part.blocks(context.folder):
                block = block[_finite(block)]
                highest = max(highest, float(block.max(initial=0)))
                if highest > 255 or block.min(initial=0) < 0:
                    return "other"
                whole = whole and (block.dtype.kind != "f" or bool((block == np.rint(block)).all()))
                if part.dtype == np.uint8 and highest > 1:
                    break
    if highest <= 1.001:
        return "0-1"
    if whole:
        return "bytes"
    return "0-255" if highest > 64 else "other"


def _choose_layout(shape: tuple[int, ...], values: Values, context: ImportContext) -> None:
    options = context.options
    layout = options.layout or _guess_layout(shape, values, options)
    if (layout, len(shape)) in (("image", 1), ("signal", 3)):
        raise InputError(
            f"Samples of shape {shape} cannot be {layout}s. "
            "Reshape the array, or leave out image_size, color and layout.",
            "dataset.layout",
        )
    if options.image_size:
        context.limits.check("pixels", options.image_size[0] * options.image_size[1], "image_size")
    channels = options.channels or _guess_channels(shape)
    if (layout, len(shape)) not in (("image", 3), ("signal", 2)):
        channels = "last"
    if len(shape) == 3 and min(shape[0], shape[2]) > 4 and not options.channels and _could_be_volume(shape):
        raise _volume_question(shape)
    context.choose(layout=layout, channels=channels)


def _volume_question(shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"Samples of shape {shape} could be volumes, or pictures with many bands on either end. cnntune has no 3-D "
        "layers, but can take one axis as the channels of a 2-D picture. Say which.",
        "dataset.channels",
        choices=[
            Answer(label=f"The {end} axis, as {count} channels", options={"channels": end})
            for end, count in (("last", shape[2]), ("first", shape[0]))
        ],
    )


def _guess_layout(shape: tuple[int, ...], values: Values, options: ImportOptions) -> str | None:
    if len(shape) == 3 or options.image_size or options.color:
        return "image"
    if len(shape) == 1:
        return None
    short, long = sorted(shape)
    if options.channels is None and short > 4:
        smallest = {"bytes": 5, "0-255": 8, "0-1": 16, "other": 20}[values]
        if short == long or (short >= smallest and long <= (8 if values == "bytes" else 4) * short):
            return "image"
    return "signal"


def _could_be_volume(shape: tuple[int, ...]) -> bool:
    """A square picture with a few bands at its end is the usual way to store bands."""
    return shape[2] >= _MANY_BANDS or shape[2] * 2 > min(shape[:2])


def _guess_channels(shape: tuple[int, ...]) -> str:
    if len(shape) == 3:
        return "first" if shape[0] <= 4 < shape[2] else "last"
    return "first" if shape[0] <= 4 and shape[-1] >= 32 else "last"

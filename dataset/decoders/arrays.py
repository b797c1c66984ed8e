"""Packs arrays of images, signals or flat vectors."""

from typing import Literal

import numpy as np

from cnntune.dataset.context import NOT_FINITE, PIXEL_SCALING, Array, ImportContext, Listing, Packed
from cnntune.dataset.labelling.arraysets import Parts, reading
from cnntune.dataset.packed.writer import Writer
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.sections.dataset import ImportOptions, Scaling

AXES = {"signal": 2, "image": 3}
"""How many axes a packed sample of each layout has, with its channels. An array may leave out that of the channels."""
MOST_AXES = max(AXES.values())
LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
"""The weights of red, green and blue in grey (ITU-R BT.601), as in Pillow."""

ValueRange = Literal["bytes", "0-255", "0-1", "other"]
"""Pixels as whole numbers up to 255, as fractions up to 255 or as fractions up to 1; or values that are no pixels."""
_SCALINGS: dict[ValueRange, Scaling] = {"bytes": PIXEL_SCALING, "0-255": PIXEL_SCALING, "0-1": Scaling()}
_ABOUT_ONE = 1.001
"""Pixels from 0 to 1 may overshoot by rounding."""
_DIMMEST_WHITE = 64
"""Fractions that stay below this are taken for measurements, and not for dark pixels from 0 to 255."""

# The rest are for guessing what the axes mean. The options `layout` and `channels` overrule each guess.
_FEW_CHANNELS = 4
"""An axis of up to this length holds channels: red, green, blue and alpha at most."""
_MANY_BANDS = 16
"""A last axis of this length is as likely a volume's depth as a picture's bands."""
_LONG_SIGNAL = 32
"""A signal's last axis of this length holds steps, if its first is short enough for channels."""
_OBLONG_PICTURES: dict[ValueRange, tuple[int, int]] = {
    "bytes": (5, 8),
    "0-255": (8, 4),
    "0-1": (16, 4),
    "other": (20, 4),
}
"""The least short side and the greatest aspect ratio of a picture. The less its values are like pixels, the more its
shape must be like a picture's.
"""


def pack_arrays(parts: Parts, listing: Listing, context: ImportContext) -> Packed:
    """Packs the rows of the `parts` in turn. A row is skipped if it, or its label, holds NaN or infinity."""
    shape = parts[0][0].shape[1:]
    value_range: ValueRange = "other"
    if len(shape) > 1 and context.options.layout != "signal":
        value_range = _survey(parts, context)
    _choose_layout(shape, value_range, context)
    if context.options.layout != "image":
        value_range = "other"
    dtype = np.uint8 if value_range == "bytes" else np.float32
    row_shape = as_packed(np.zeros((1, *shape), dtype), context.options).shape[1:]
    has_label = _finite(listing.labels)
    done = 0
    with Writer(context, row_shape, dtype, _SCALINGS.get(value_range)) as writer:
        writer.expect(len(has_label))
        for part, _ in parts:
            with reading(part.name):
                for block in part.blocks(context.folder):
                    usable = has_label[done : done + len(block)] & _finite(block)
                    for index in np.flatnonzero(~usable):
                        context.fail(listing.source(done + int(index)), NOT_FINITE)
                    if usable.any():
                        # Indexing would copy a block that is usable as it is.
                        samples = block if usable.all() else block[usable]
                        samples = as_packed(samples.astype(dtype, copy=False), context.options)
                        writer.add_samples(done + np.flatnonzero(usable), samples)
                    done += len(block)
                    context.progress(done, len(has_label))
        if value_range == "other":
            return writer.finish("arrays")
        return writer.finish("images")


def as_packed(samples: Array, options: ImportOptions) -> Array:
    """Gives a block of samples the axes, the colours and the size that they are packed with."""
    if options.channels == "first":
        samples = np.moveaxis(samples, 1, -1)
    sample_axes = samples.ndim - 1
    if options.layout and sample_axes == AXES[options.layout] - 1:
        samples = samples[..., None]  # The samples lack an axis of channels.
    if options.layout != "image":
        return samples
    samples = _in_color(samples, options.color)
    if options.image_size and options.image_size != samples.shape[1:3]:
        from cnntune.dataset.decoders.images import resize_array

        samples = np.stack([resize_array(sample, options.image_size, options.fit) for sample in samples])
    return samples


def _in_color(pictures: Array, color: str | None) -> Array:
    channels = pictures.shape[-1]
    if color == "rgb" and channels == 1:
        return pictures.repeat(3, axis=-1)
    if color == "rgb" and channels == 4:
        return pictures[..., :3]
    if color == "grayscale" and channels in (3, 4):
        grey: Array = pictures[..., :3] @ LUMA
        if pictures.dtype == np.uint8:
            return grey.round().astype(np.uint8)
        return grey
    return pictures


def _finite(block: Array) -> Array:
    """For each row, whether all of its values are finite as float32."""
    if block.dtype.kind != "f" or not len(block):
        return np.ones(len(block), bool)
    with np.errstate(over="ignore"):
        return np.asarray(np.isfinite(block.astype(np.float32, copy=False)).reshape(len(block), -1).all(axis=1))


def _survey(parts: Parts, context: ImportContext) -> ValueRange:
    """Tells whether the values look like pixels. It stops at the first value that cannot be a pixel."""
    highest = 0.0
    are_whole = True
    for part, _ in parts:
        # Once a value above 1 is seen, no further byte can change the answer.
        is_bytes = part.dtype == np.uint8
        if is_bytes and highest > 1:
            continue
        with reading(part.name):
            for block in part.blocks(context.folder):
                block = block[_finite(block)]
                highest = max(highest, float(block.max(initial=0)))
                if highest > 255 or block.min(initial=0) < 0:
                    return "other"
                are_whole = are_whole and (block.dtype.kind != "f" or bool((block == np.rint(block)).all()))
                if is_bytes and highest > 1:
                    break
    if highest <= _ABOUT_ONE:
        return "0-1"
    if are_whole:
        return "bytes"
    if highest > _DIMMEST_WHITE:
        return "0-255"
    return "other"


def _choose_layout(shape: tuple[int, ...], value_range: ValueRange, context: ImportContext) -> None:
    """Settles the options `layout` and `channels` for samples of this shape."""
    options = context.options
    layout = options.layout or _guess_layout(shape, value_range, options)
    if layout and len(shape) not in (AXES[layout] - 1, AXES[layout]):
        raise InputError(
            f"Samples of shape {shape} cannot be {layout}s. "
            "Reshape the array, or leave out image_size, color and layout.",
            "dataset.layout",
        )
    if options.image_size:
        context.limits.check("pixels", options.image_size[0] * options.image_size[1], "image_size")
    if not options.channels and _could_be_volume(shape):
        raise _volume_question(shape)
    channels = "last"
    if layout and len(shape) == AXES[layout]:
        channels = options.channels or _guess_channels(shape)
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


def _guess_layout(shape: tuple[int, ...], value_range: ValueRange, options: ImportOptions) -> str | None:
    """None for flat vectors. Two axes are a grey picture or a signal, by their proportions."""
    if len(shape) == AXES["image"] or options.image_size or options.color:
        return "image"
    if len(shape) == 1:
        return None
    short, long = sorted(shape)
    if options.channels is None and short > _FEW_CHANNELS:
        least_side, most_aspect = _OBLONG_PICTURES[value_range]
        if short == long or (short >= least_side and long <= most_aspect * short):
            return "image"
    return "signal"


def _could_be_volume(shape: tuple[int, ...]) -> bool:
    """Whether neither end of three axes is plainly the channels. A few bands after a much larger picture are."""
    if len(shape) != AXES["image"] or min(shape[0], shape[2]) <= _FEW_CHANNELS:
        return False
    return shape[2] >= _MANY_BANDS or shape[2] * 2 > min(shape[:2])


def _guess_channels(shape: tuple[int, ...]) -> str:
    """The channels come first only where the first axis is short, and the last is too long for channels."""
    is_last_long = shape[-1] >= _LONG_SIGNAL
    if len(shape) == AXES["image"]:
        is_last_long = shape[-1] > _FEW_CHANNELS
    if shape[0] <= _FEW_CHANNELS and is_last_long:
        return "first"
    return "last"

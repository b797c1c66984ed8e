"""Looks at some of a data set's image files, to choose the size, the colour mode and the background of all."""

from contextlib import suppress
from statistics import median_low

import numpy as np
from PIL import Image

from cnntune.dataset.context import Array, ImportContext, SampleError
from cnntune.dataset.decoders.images import open_image, orientation
from cnntune.dataset.files.streams import READ_ERRORS
from cnntune.dataset.files.trees import Tree
from cnntune.spec.sections.dataset import SMALL_SIDE

_GREY_MODES = {"1", "L", "LA", "La", "I", "I;16", "I;16B", "I;16L", "I;16N", "F"}
_SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""
_MEASURED_FILES = 32
"""About how many files the side and the aspect ratio are taken from."""
_SIDE_QUANTILE = 0.9
_SHAPE_SIZE = (32, 32)
"""The size at which a transparent picture's shape is looked at."""
_SHAPE_QUANTILES = (0.1, 0.9)
"""Of a shape's grey levels: its darkest and its lightest, leaving aside a few stray pixels."""
_INVISIBLE = 40
"""A shape within this many grey levels of the background can hardly be seen."""


def choose_background(tree: Tree, paths: list[str], context: ImportContext) -> None:
    """Leaves the background white, unless some shape on a transparent ground would vanish against white."""
    levels = []
    for path in paths:
        with suppress(SampleError, *READ_ERRORS), tree.open(path) as file, open_image(file) as image:
            if image.has_transparency_data and image.width * image.height <= context.limits.pixels:
                small = image.resize(_SHAPE_SIZE, Image.Resampling.NEAREST).convert("RGBA")
                level, alpha = np.asarray(small.convert("LA")).reshape(-1, 2).T
                has_clear_parts = alpha.min() < 128
                if has_clear_parts and alpha.any():
                    levels.append(np.quantile(level[alpha >= alpha.max() / 2], _SHAPE_QUANTILES))
    has_white_shapes = any(darkest > 255 - _INVISIBLE for darkest, _ in levels)
    has_black_shapes = any(lightest < _INVISIBLE for _, lightest in levels)
    if has_white_shapes and has_black_shapes:
        context.choose(background="grey")
    elif has_white_shapes:
        context.choose(background="black")


def measure_photos(tree: Tree, paths: list[str], context: ImportContext) -> None:
    """Records the usual side and aspect of the pictures as a viewer shows them, from the headers of a few files."""
    sizes = []
    for path in paths[:: max(1, len(paths) // _MEASURED_FILES)]:
        with suppress(SampleError, *READ_ERRORS), tree.open(path) as file, open_image(file) as image:
            if orientation(image) in _SIDEWAYS:
                sizes.append((image.height, image.width))
            else:
                sizes.append((image.width, image.height))
    if sizes:
        context.photo_side = usual_side(np.min(sizes, axis=1))
        context.photo_aspect = median_low(width / height for width, height in sizes)


def usual_side(shorter_sides: Array) -> int:
    """A side that most pictures do not exceed. Small ones, even many, must not cost the others their detail."""
    return int(np.sort(shorter_sides)[int(_SIDE_QUANTILE * len(shorter_sides))])


def choose_size_and_color(tree: Tree, paths: list[str], context: ImportContext) -> None:
    """Keeps the files' own size if all have one that is small enough, and grey if all are grey.

    It reads headers only until both are settled, which for colour photos is after the first.
    """
    default = (SMALL_SIDE, SMALL_SIDE)
    size = context.options.image_size
    color = context.options.color
    first_size = None
    for path in paths:
        if size and color:
            break
        try:
            with tree.open(path) as file, open_image(file) as image:
                own_size = (image.height, image.width)
                is_grey = image.mode in _GREY_MODES
        except (SampleError, *READ_ERRORS):
            continue
        first_size = first_size or own_size
        if size is None and (own_size != first_size or max(own_size) > SMALL_SIDE):
            size = default
        if color is None and not is_grey:
            color = "rgb"
    context.has_one_small_size = size is None
    context.choose(image_size=size or first_size or default, color=color or "grayscale")

"""Packs one .npy file for each sample, of differing lengths, end to end."""

from collections import Counter
from dataclasses import replace

import numpy as np

from cnntune.dataset.context import NOT_FINITE, Array, ImportContext, Listing, Packed, SampleError
from cnntune.dataset.decoders.arrays import MOST_AXES
from cnntune.dataset.decoders.parallel import read_samples
from cnntune.dataset.files.arrayfiles import ArrayFile
from cnntune.dataset.files.streams import Opener
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.writer import Writer
from cnntune.spec.base import Shape
from cnntune.spec.errors import InputError


def pack_sequences(tree: Tree, listing: Listing, context: ImportContext) -> Packed:
    """Chooses the window, and packs every sequence that is long enough for it and has steps of the usual shape."""
    shapes = _survey(tree, listing.paths)
    step_shape = Counter(shape[1:] for shape in shapes).most_common(1)[0][0]
    lengths = np.array([shape[0] for shape in shapes if shape[1:] == step_shape])
    if len(lengths) * 2 < len(shapes) and len({shape[0] for shape in shapes}) == 1:
        raise InputError("The sequences differ in their last axis, not their first. Save each as (time, features).")
    window = context.options.window or _choose_window(lengths)
    if (lengths < window).mean() > 0.5:
        raise InputError(
            f"Most sequences are shorter than the window of {window} steps: they have {lengths.min()} to "
            f"{lengths.max()}, with a median of {int(np.median(lengths))}. Choose a shorter window.",
            "dataset.window",
        )
    context.choose(window=window)
    shape = (window, *step_shape)
    kept_lengths = [0]

    def read(path: str) -> Array:
        return read_sequence(path, tree.files[path], shape)

    with Writer(context, step_shape, np.float32) as writer:
        writer.expect(int(lengths.sum()))
        mean_bytes = int(lengths.mean() * np.prod(step_shape) * np.float32().itemsize) + 1
        for position, steps in read_samples(read, listing.paths, context, mean_bytes, decodes=False):
            writer.add_sample(position, steps)
            kept_lengths.append(len(steps))
        np.save(context.folder / layout.OFFSETS, np.cumsum(kept_lengths, dtype=np.int64))
        packed = replace(writer.finish("sequences"), shape=shape)
    short = int((lengths < window).sum())
    if short:
        context.warnings.append(f"{short:,} sequences are too short for the window of {window} steps.")
    return packed


def read_sequence(name: str, opener: Opener, shape: Shape) -> Array:
    """All the steps of a sequence from which windows of `shape` can be drawn."""
    array = ArrayFile.open(name, opener)
    own = _sequence_shape(array)
    if own[1:] != shape[1:]:
        raise SampleError(f"its steps have shape {own[1:]}, where the data set's have {shape[1:]}")
    if own[0] < shape[0]:
        raise SampleError(f"it is too short: {own[0]} steps, for a window of {shape[0]}")
    with np.errstate(over="ignore"):
        steps = array.read().reshape(own).astype(np.float32, copy=False)
    if not np.isfinite(steps).all():
        raise SampleError(NOT_FINITE)
    return steps


def _sequence_shape(array: ArrayFile) -> Shape:
    if array.dtype.kind in "SU" or not 1 <= len(array.shape) <= MOST_AXES or not array.size:
        raise SampleError(f"it holds {array.dtype} of shape {array.shape}, not numbers of shape (time, features)")
    if len(array.shape) == 1:
        return (*array.shape, 1)
    return array.shape


def _survey(tree: Tree, paths: list[str]) -> list[Shape]:
    """The shapes of the usable sequences, from their headers."""
    shapes = []
    reason = ""
    for path in paths:
        try:
            shapes.append(_sequence_shape(ArrayFile.open(path, tree.files[path])))
        except SampleError as error:
            reason = str(error)
    if not shapes:
        raise InputError(f"No sequence can be used. Mend or replace them. One is {paths[-1]}: {reason}.")
    return shapes


def _choose_window(lengths: Array) -> int:
    """The shortest length, leaving aside a few that are far shorter than the rest."""
    least_length = np.quantile(lengths, 0.1) / 2
    return int(lengths[lengths >= least_length].min())

"""Imports a data set: checks it, decodes it once, and writes a packed set."""

import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

from cnntune.dataset.context import ImportContext, Packed
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.summary import finish
from cnntune.dataset.routing import pack_source
from cnntune.spec.errors import InputError
from cnntune.spec.limits import DEFAULT_LIMITS, Limits
from cnntune.spec.sections.dataset import NO_GROUPS, DatasetInfo, ImportOptions

_SCRATCH = ".importing-"
_ABANDONED_AFTER_SECONDS = 60
"""A scratch folder that was made a moment ago may not be locked yet."""
_OPTIONS_OF_KINDS = {
    "image_size": ("images", "arrays"),
    "color": ("images", "arrays"),
    "window": ("sequences",),
    "stride": (),
    "audio": ("audio",),
    "background": ("images",),
}
"""The kinds of samples that each option has an effect on."""


def import_dataset(
    source: Path | str,
    options: ImportOptions,
    destination: Path,
    limits: Limits = DEFAULT_LIMITS,
    progress: Callable[[int, int], None] | None = None,
    *,
    cores: int | None = None,
    sibling: Path | None = None,
    like: DatasetInfo | None = None,
) -> DatasetInfo:
    """Packs `source` into the folder `destination`, which appears whole or not at all.

    If another import has filled `destination` meanwhile, that one stands. `progress` gets the samples done and in all.
    `sibling` is the same data packed at another picture size. Its split is taken over, so that both have one.
    `like` describes a model's training data, if this data is only to score that model.

    >>> import_dataset("builtin:digits", ImportOptions(), Path("digits")).origin
    'Labels from y; split drawn at random.'
    """
    # The readers already use every core. Threads of the matrix library on top of that slow them several times.
    with _atomic_folder(destination) as folder, threadpool_limits(1), ExitStack() as stack:
        context = ImportContext(options, limits, folder, progress or (lambda done, total: None), cores, like=like)
        if options.group_by == NO_GROUPS:
            context.finds_groups = False
            context.choose(group_by=None)
        try:
            listing, packed = pack_source(source, context, stack)
        except PermissionError as error:
            raise InputError(f"{error.filename} cannot be opened: permission denied.") from error
        _check_options_apply(options, packed, context)
        return finish(context, listing, packed, sibling)


def _check_options_apply(given: ImportOptions, packed: Packed, context: ImportContext) -> None:
    """Warns of an option that had no effect, and refuses one that would mislead about the model's input."""
    is_cut_into_windows = packed.table and packed.table.stride
    for option, kinds in _OPTIONS_OF_KINDS.items():
        has_effect = packed.kind in kinds or (option in ("window", "stride") and is_cut_into_windows)
        if getattr(given, option) and not has_effect and not context.like:
            context.warnings.append(f"{option} has no effect on {packed.kind}.")
    for option in ("input_columns", "row_shape"):
        if getattr(given, option) and not packed.table:
            raise InputError(
                f"This is for a table of numbers, but the samples are {packed.kind}, and the model sees nothing "
                "else. Leave it out.",
                f"dataset.{option}",
            )


@contextmanager
def _atomic_folder(destination: Path) -> Iterator[Path]:
    """A scratch folder that becomes `destination` if the block succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    _sweep(destination.parent)
    scratch = destination.with_name(_SCRATCH + uuid.uuid4().hex)
    scratch.mkdir()
    try:
        with _locked(scratch):
            yield scratch
            try:
                scratch.rename(destination)
            except OSError:
                if not (destination / layout.INFO).exists():
                    raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Yields whether the folder could be locked. An import may hold it, and some file systems have no locks."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        locked = False
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        yield locked
    finally:
        os.close(descriptor)


def _sweep(parent: Path) -> None:
    """Removes what killed imports left."""
    for scratch in parent.glob(f"{_SCRATCH}*"):
        with suppress(OSError), _locked(scratch) as abandoned:
            if abandoned and time.time() - scratch.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(scratch)

"""Imports a data set: checks it, decodes it once, and writes a packed set."""

import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cnntune.dataset.context import ImportContext, Listing, Packed
from cnntune.dataset.decoders.arrays import pack_arrays
from cnntune.dataset.files.builtin import builtin_arrays
from cnntune.dataset.files.names import some
from cnntune.dataset.files.sources import open_source
from cnntune.dataset.files.trees import Opener, Tree
from cnntune.dataset.labelling.arraysets import find_arrays, list_arrays, names_labels
from cnntune.dataset.labelling.folders import list_folders, main_kind, report_unlisted, sample_kinds
from cnntune.dataset.labelling.manifests import list_manifests
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.summary import finish
from cnntune.spec.errors import InputError
from cnntune.spec.limits import DEFAULT_LIMITS, Limits
from cnntune.spec.sections.dataset import DatasetInfo, ImportOptions, Kind

_BUILTIN = "builtin:"
_SCRATCH = ".importing-"
_OPTIONS_OF_KINDS = {
    "image_size": ("images", "arrays"),
    "color": ("images", "arrays"),
    "window": ("sequences",),
    "audio": ("audio",),
}


def import_dataset(
    source: Path | str,
    options: ImportOptions,
    destination: Path,
    limits: Limits = DEFAULT_LIMITS,
    progress: Callable[[int, int], None] | None = None,
) -> DatasetInfo:
    """Packs `source` into the folder `destination`, which appears whole or not at all.

    If another import has filled `destination` meanwhile, that one stands. `progress` gets the samples done and in all.
    """
    with _atomic_folder(destination) as folder, ExitStack() as stack:
        context = ImportContext(options, limits, folder, progress or (lambda done, total: None))
        try:
            listing, packed = _pack(source, context, stack)
        except PermissionError as error:
            raise InputError(f"{error.filename} cannot be opened: permission denied.") from error
        for option, kinds in _OPTIONS_OF_KINDS.items():
            if getattr(options, option) and packed.kind not in kinds:
                context.warnings.append(f"{option} has no effect on {packed.kind}.")
        return finish(context, listing, packed)


def _pack(source: Path | str, context: ImportContext, stack: ExitStack) -> tuple[Listing, Packed]:
    if isinstance(source, str) and source.startswith(_BUILTIN):
        return _pack_arrays(builtin_arrays(source.removeprefix(_BUILTIN), context, stack), context)
    tree, manifest = open_source(Path(source), context.limits, context.folder, stack)
    if manifest:
        context.choose(manifest=manifest)
    kinds = sample_kinds(tree)
    kind = main_kind(kinds, list(kinds))
    in_folders = list_folders([path for path in kinds if kinds[path] == kind])
    has_classes = len(set(in_folders.labels.tolist())) > 1
    arrays = (
        {} if context.options.manifest or (has_classes and kind != "sequences") else find_arrays(tree, context, stack)
    )
    if names_labels(arrays):
        return _pack_arrays(arrays, context)
    if listing := list_manifests(tree, kinds, context, len(in_folders.paths) if has_classes else 0):
        return listing, _pack_files(main_kind(kinds, listing.paths), tree, listing, context)
    if arrays and not has_classes:
        return _pack_arrays(arrays, context)
    if not in_folders.paths:
        raise InputError(_nothing_found(tree, bool(kinds)))
    if context.options.group_by:
        raise InputError("Groups come from a manifest's column, and this data set has no manifest.", "dataset.group_by")
    report_unlisted(tree, kinds, in_folders, context)
    return in_folders, _pack_files(kind, tree, in_folders, context)


def _pack_arrays(arrays: dict[str, Opener], context: ImportContext) -> tuple[Listing, Packed]:
    parts, listing = list_arrays(arrays, context)
    return listing, pack_arrays(parts, listing, context)


def _pack_files(kind: Kind, tree: Tree, listing: Listing, context: ImportContext) -> Packed:
    """Each kind loads its own decoder, so that an import pays only for the one it uses."""
    if kind == "audio":
        from cnntune.dataset.decoders.audio import pack_audio

        return pack_audio(tree, listing, context)
    if kind == "sequences":
        from cnntune.dataset.decoders.sequences import pack_sequences

        return pack_sequences(tree, listing, context)
    from cnntune.dataset.decoders.images import pack_images

    return pack_images(tree, listing, context)


def _nothing_found(tree: Tree, has_samples: bool) -> str:
    if has_samples:
        return "The samples have no labels. Put them in one folder for each class, or add a manifest of path,label."
    if tree.refused:
        path, reason = min(tree.refused.items())
        return f"No samples were found. {path} is not read, because {reason}. Copy the files in."
    found = f"only {some(sorted(tree.files))}" if tree.files else "no files"
    return f"No images, audio or arrays were found: there are {found}. Give class folders, a manifest or arrays."


@contextmanager
def _atomic_folder(destination: Path) -> Iterator[Path]:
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
    """Whether the lock was had: it is held elsewhere while an import runs, and some file systems have no locks."""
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
    """Removes what killed imports left. A folder that was made a moment ago may not be locked yet."""
    for scratch in parent.glob(f"{_SCRATCH}*"):
        with suppress(OSError), _locked(scratch) as abandoned:
            if abandoned and time.time() - scratch.stat().st_mtime > 60:
                shutil.rmtree(scratch)

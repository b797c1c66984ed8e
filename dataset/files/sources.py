"""Tells what a path holds, and opens it as a tree of files."""

import tarfile
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files import hdf5, streams, trees
from cnntune.dataset.files.arrayfiles import Arrays, array_files
from cnntune.dataset.files.names import suffix
from cnntune.dataset.files.trees import Tree
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.wire.bundles import bundled_with, is_array_file, is_manifest

_MOST_ARRAYS = 32
"""With more array files than this, each is taken for one sample."""
_CONTAINERS = {hdf5.MAGIC: "data.h5", b"PAR1": "data.parquet", b"ARROW1": "data.arrow", b"\xff" * 4: "data.arrow"}
"""The first bytes of each format that holds a whole data set, and the name that such a file gets in its tree."""


def open_source(path: Path, context: ImportContext, stack: ExitStack) -> tuple[Tree, str | None]:
    """The files, and the manifest among them if `path` is one.

    A manifest or an array file brings in the files beside it, but only if its name shows what it is. An upload is
    stored without a suffix, and so never reaches other uploads.
    """
    limits, encoding = context.limits, context.options.encoding
    if path.is_dir():
        return trees.folder_tree(path, limits, encoding), None
    if not path.is_file():
        raise InputError(f"There is no file or folder at {path}.")
    file = stack.enter_context(path.open("rb"))
    if tree := _open_archive(file, context, stack) or _open_container(file, path, limits):
        context.warnings += tree.warnings
        return tree, None
    if is_array_file(path.name):
        return trees.files_tree(_bundled_files(path), limits, encoding), None
    if is_manifest(path.name):
        tree = trees.folder_tree(path.parent, limits, encoding, confined=True)
        tree.files[tree.spelled(path.name)] = streams.file_opener(path)
        return tree, tree.spelled(path.name)
    raise InputError(
        "The file is not a zip, a tar or an .npz, Parquet or HDF5 file, and one file of another kind is not a data "
        "set. Give a folder or an archive with the samples and their labels. Save a spreadsheet as CSV."
    )


def _bundled_files(path: Path) -> list[Path]:
    """The array file and those beside it that belong with it, as y.npy does with x.npy."""
    belongs = bundled_with(path.name)
    return [other for other in path.parent.iterdir() if belongs(other.name) and other.is_file()]


def _open_container(file: IO[bytes], path: Path, limits: Limits) -> Tree | None:
    """A tree of one HDF5, Parquet or Arrow file, or None. Its name is fixed, so that an upload reads the same."""
    head = streams.open_span(file).read(8)
    name = next((name for magic, name in _CONTAINERS.items() if head.startswith(magic)), None)
    if name is None:
        return None
    tree = Tree(limits)
    tree.count(path.stat().st_size)
    tree.add(name, streams.file_opener(path))
    return tree


def _open_archive(file: IO[bytes], context: ImportContext, stack: ExitStack) -> Tree | None:
    """The files in a tar, compressed or not, or in a zip. None for any other file."""
    limits, encoding = context.limits, context.options.encoding
    try:
        plain = streams.decompressed(file)
        head = plain.read(tarfile.BLOCKSIZE)
        plain.seek(0)
        if head[257:262] == b"ustar":
            if plain is not file:
                plain = streams.spool(plain, limits, context.folder, stack)
            return trees.tar_tree(plain, limits, encoding)
        if plain is file and head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return trees.zip_tree(streams.open_span(file), limits, encoding)
    except streams.READ_ERRORS as error:
        # An error of the operating system is no sign of a damaged archive.
        if getattr(error, "errno", None):
            raise
        raise InputError(f"The archive is damaged or cut short ({error}). Copy or make it again.") from error
    return None


def find_arrays(tree: Tree, context: ImportContext, stack: ExitStack) -> Arrays:
    """The tree's arrays, with those inside .npz and HDF5 files. There are none if it holds one for each sample."""
    files = {name: opener for name, opener in tree.files.items() if is_array_file(name)}
    bundles = sorted(name for name in tree.files if suffix(name) in ("npz", *hdf5.SUFFIXES))
    if max(len(files), len(bundles)) > _MOST_ARRAYS:
        return {}
    # An IDX file often lies beside the .gz that it came from.
    repeats = {f"{name}.gz" for name in files}
    arrays = array_files({name: opener for name, opener in files.items() if name not in repeats})
    for bundle in bundles:
        with streams.read_failure(bundle):
            file = stack.enter_context(tree.open(bundle))
            if suffix(bundle) == "npz":
                inner = trees.zip_tree(file, context.limits).files
                arrays |= array_files({f"{bundle}/{name}": opener for name, opener in inner.items()})
                continue
            if isinstance(file, zipfile.ZipExtFile):
                file = streams.spool(file, context.limits, context.folder, stack)
        arrays |= hdf5.hdf5_arrays(bundle, file, context.limits, stack)
    return dict(sorted(arrays.items()))

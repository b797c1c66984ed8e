"""Tells what a path holds, and opens it as a tree of files."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from cnntune.dataset.files import trees
from cnntune.dataset.files.names import clean
from cnntune.dataset.files.trees import Tree
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.wire.bundles import bundled_with, is_array_file, is_manifest


def open_source(path: Path, limits: Limits, scratch: Path, stack: ExitStack) -> tuple[Tree, str | None]:
    """The files, and the manifest among them if `path` is one.

    Only its name makes a file bring in its neighbours. An upload has none, and so never reaches other uploads.
    """
    if path.is_dir():
        return trees.folder_tree(path, limits), None
    if not path.is_file():
        raise InputError(f"There is no file or folder at {path}.")
    if tree := _open_archive(stack.enter_context(path.open("rb")), limits, scratch, stack):
        return tree, None
    if is_array_file(path.name):
        return trees.files_tree(_like_neighbours(path), limits), None
    if is_manifest(path.name):
        tree = trees.folder_tree(path.parent, limits, confined=True)
        tree.files[clean(path.name)] = trees.file_opener(path)
        return tree, clean(path.name)
    raise InputError(
        "The file is not a zip, a tar or an .npz, and one file of another kind is not a data set. "
        "Give a folder or an archive with the samples and their labels. Save a spreadsheet as CSV."
    )


def _like_neighbours(path: Path) -> list[Path]:
    belongs = bundled_with(path.name)
    return [other for other in path.parent.iterdir() if belongs(other.name) and other.is_file()]


def _open_archive(file: IO[bytes], limits: Limits, scratch: Path, stack: ExitStack) -> Tree | None:
    try:
        plain = trees.decompressed(file)
        head = plain.read(512)
        plain.seek(0)
        if head[257:262] == b"ustar":
            return trees.tar_tree(file if plain is file else _spool(plain, limits, scratch, stack), limits)
        if plain is file and head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return trees.zip_tree(trees.open_span(file), limits)
    except trees.READ_ERRORS as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"The archive is damaged or cut short ({error}). Copy or make it again.") from error
    return None


def _spool(stream: IO[bytes], limits: Limits, scratch: Path, stack: ExitStack) -> IO[bytes]:
    """A compressed tar cannot be read out of order, so it is decompressed once into a file without a name."""
    copy = stack.enter_context(TemporaryFile(dir=scratch))  # noqa: SIM115
    while block := stream.read(2**20):
        limits.check("unpacked_bytes", copy.tell() + len(block), "The unpacked data set")
        copy.write(block)
    copy.seek(0)
    return copy

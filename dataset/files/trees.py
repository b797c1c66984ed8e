"""Lists the files in a folder, a zip or a tar. Archives are read in place: no member is ever extracted."""

import os
import posixpath
import re
import stat
import tarfile
import zipfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import IO

from cnntune.dataset.files.names import clean, is_clutter, is_paperwork
from cnntune.dataset.files.streams import Opener, SpanOpener, file_opener, open_span
from cnntune.dataset.files.texts import decode_names
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.text.decoding import EncodingError, printable

_UNIX = 3
"""In a zip, the number of the system that wrote a member."""
_ENCRYPTED = 0x1
"""In a zip, the flag of a member that needs a password."""
_UTF8_NAME = 0x800
"""In a zip, the flag of a member whose name is declared to be UTF-8."""
_RAW_BYTE = re.compile("[\udc80-\udcff]")
"""How Python hands over a byte of a file's name that is not UTF-8."""
_OUTSIDE = "it is a link to something outside the data set"


class Tree:
    """A data set's files, by their paths from its root, with forward slashes. Clutter and licences are left out."""

    def __init__(self, limits: Limits, encoding: str | None = None) -> None:
        self.files: dict[str, Opener] = {}
        self.refused: dict[str, str] = {}
        """Why some paths will not be read."""
        self.warnings: list[str] = []
        self._limits = limits
        self._encoding = encoding
        self._count = self._bytes = 0

    def open(self, name: str) -> IO[bytes]:
        return self.files[name]()

    def read(self, name: str, size: int = -1) -> bytes:
        with self.open(name) as file:
            return file.read(size)

    def count(self, size: int) -> None:
        """Counts a file or folder against the limits, whether or not it is added."""
        self._count += 1
        self._bytes += size
        self._limits.check("files", self._count, "The data set")
        self._limits.check("unpacked_bytes", self._bytes, "The unpacked data set")

    def add(self, name: str, opener: Opener) -> None:
        parts = name.split("/")
        if not any(map(is_clutter, parts)) and not is_paperwork(parts[-1]):
            self.files[self.spelled(name)] = opener

    def refuse(self, name: str, reason: str) -> None:
        self.refused[clean(printable(name))] = reason

    def spelled(self, name: str) -> str:
        """A path as the tree spells it. Names on a disk or in a tar are UTF-8, or in the encoding that is given."""
        if name.isascii():
            return name
        return clean("/".join(self._as_text(part, name) for part in name.split("/")))

    def _as_text(self, part: str, path: str) -> str:
        if not _RAW_BYTE.search(part):
            return part
        encoding = self._encoding or "utf-8"
        try:
            return os.fsencode(part).decode(encoding)
        except UnicodeError as error:
            raise EncodingError.at(f"The name {path}", encoding) from error


def files_tree(paths: Iterable[Path], limits: Limits, encoding: str | None) -> Tree:
    tree = Tree(limits, encoding)
    for path in paths:
        tree.count(path.stat().st_size)
        tree.add(path.name, file_opener(path))
    return tree


def folder_tree(root: Path, limits: Limits, encoding: str | None, *, confined: bool = False) -> Tree:
    """The files below `root`. People make class folders out of links, so only `confined` keeps links inside it."""
    tree = Tree(limits, encoding)
    root = root.resolve()
    # Each folder's real path, its path in the tree, and the targets of the links that led to it.
    pending: list[tuple[str, str, tuple[Path, ...]]] = [(str(root), "", (root,))]
    while pending:
        folder, prefix, followed = pending.pop()
        if prefix and not os.access(folder, os.R_OK | os.X_OK):
            tree.refuse(prefix, "permission to open it is denied")
            continue
        with os.scandir(folder) as entries:
            for entry in entries:
                name = prefix + entry.name
                target = Path(os.path.realpath(entry)) if entry.is_symlink() else None
                if is_clutter(entry.name):
                    continue
                if target and (not target.exists() or (confined and not target.is_relative_to(root))):
                    tree.refuse(name, _OUTSIDE)
                elif entry.is_file():
                    tree.count(entry.stat().st_size)
                    tree.add(name, file_opener(entry.path))
                elif entry.is_dir() and target is None:
                    tree.count(0)
                    pending.append((entry.path, f"{name}/", followed))
                elif entry.is_dir() and target and not _leads_in_a_circle(target, folder, followed):
                    tree.count(0)
                    pending.append((str(target), f"{name}/", (*followed, target)))
    return tree


def _leads_in_a_circle(target: Path, folder: str, followed: tuple[Path, ...]) -> bool:
    return target in followed or Path(folder).is_relative_to(target)


def zip_tree(file: IO[bytes], limits: Limits, encoding: str | None = None) -> Tree:
    tree = Tree(limits)
    archive = zipfile.ZipFile(file)
    # Many tools write names in UTF-8, or in their machine's code page, without saying so.
    undeclared = [member for member in archive.infolist() if _has_undeclared_name(member)]
    # zipfile reads such names as cp437, which keeps every byte.
    decoded = decode_names(
        [member.orig_filename.encode("cp437") for member in undeclared], "The zip's list of names", encoding
    )
    names = dict(zip(undeclared, decoded.names, strict=True))
    tree.warnings += decoded.warnings
    for member in archive.infolist():
        written = names.get(member, member.filename)
        tree.count(member.file_size)
        # Windows' tools part folders with backslashes. On Unix, a backslash is a letter like any other.
        is_from_unix = member.create_system == _UNIX and "/" in written
        is_folder = written.endswith(("/", "\\"))
        if not is_from_unix:
            written = written.replace("\\", "/")
        name = _member_path(written)
        if member.flag_bits & _ENCRYPTED:
            raise InputError("The zip is protected by a password. Zip the data again without one.")
        unix_mode = member.external_attr >> 16
        if stat.S_ISLNK(unix_mode):
            tree.refused[name] = "it is a link"
        elif not is_folder:
            tree.add(name, partial(archive.open, member))
    return tree


def tar_tree(file: IO[bytes], limits: Limits, encoding: str | None) -> Tree:
    """`file` is an uncompressed tar, and stays open for as long as the tree is used."""
    tree = Tree(limits, encoding)
    links = {}
    with tarfile.open(fileobj=file, mode="r:") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header in memory.
            tree.count(member.size)
            name = _member_path(member.name)
            if member.issym() or member.islnk():
                # A symbolic link's target is relative to its folder, and a hard link's to the root.
                start = posixpath.dirname(name) if member.issym() else ""
                links[name] = tree.spelled(posixpath.normpath(posixpath.join(start, member.linkname)))
            elif member.issparse():
                tree.refuse(name, "it is stored as a sparse file; make the tar without --sparse")
            elif member.isfile():
                tree.add(name, SpanOpener(file, member.offset_data, member.size))
        # tarfile takes a damaged or missing header for the end.
        if open_span(file, archive.offset, tarfile.BLOCKSIZE).read() != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends too early")
    for name, target in links.items():
        if target in tree.files:
            tree.add(name, tree.files[target])
        else:
            tree.refuse(name, _OUTSIDE)
    return tree


def _has_undeclared_name(member: zipfile.ZipInfo) -> bool:
    return not member.flag_bits & _UTF8_NAME and not member.orig_filename.isascii()


def _member_path(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise InputError(f"The archive holds {name!r}, which points outside it. Make it again from the data's folder.")
    return "/".join(parts)

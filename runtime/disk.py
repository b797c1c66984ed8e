"""What can be wrong with the disk under a folder: it is full, or it is on another machine."""

import errno
import os
import socket
import tempfile
import time
from pathlib import Path

from filelock import FileLock

from cnntune.spec.errors import SetupError

_STARTING_SECONDS = 30
"""For this long after its claim, a machine may not have opened the database yet."""
_PROBE_BYTES = 256 << 10
_NETWORK_FILE_SYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "9p", "lustre", "gpfs", "beegfs", "ceph", "glusterfs"}
    | {"webdav", "sshfs", "s3fs", "gcsfuse", "rclone", "drive"}
)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def no_room_message(folder: Path) -> str:
    return f"The disk that holds {folder} is full. Free some space there."


def lack_of_room(*folders: Path) -> str | None:
    """Names the first folder that cannot take a small file. Unlike the free space, a write also meets quotas."""
    for folder in folders:
        try:
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(bytes(_PROBE_BYTES))
        except OSError as error:
            if is_disk_full(error):
                return no_room_message(folder)
    return None


def claim_for_this_machine(database: Path) -> None:
    """Over a network, SQLite is safe only while one machine uses it. Raises SetupError if another one is using it."""
    kind = network_file_system(database.parent)
    if kind is None:
        return
    claim = database.with_name(f"{database.name}.machine")
    here = socket.gethostname()
    with FileLock(claim.with_suffix(".lock")):
        holder = here
        if claim.exists():
            holder = claim.read_text().strip()
        # SQLite deletes this file when its last connection closes.
        is_open = database.with_name(f"{database.name}-shm").exists()
        if holder != here and (is_open or time.time() - claim.stat().st_mtime < _STARTING_SECONDS):
            raise SetupError(
                f"{database} is on a network file system ({kind}) and in use on {holder}, and a second machine would "
                f"damage it. Give --home another folder, or set CNNTUNE_DATABASE_URL. If nothing runs on {holder} any "
                f"more, delete {claim}."
            )
        claim.write_text(here)


def network_file_system(folder: Path) -> str | None:
    """The kind of network file system that holds the folder, such as `nfs4`, or None for a local one."""
    import psutil

    real = Path(os.path.realpath(folder))
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    # Of two mounts at one point, the later hides the earlier.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if innermost is None:
        return None
    kind = innermost.fstype.removeprefix("fuse.")
    if kind not in _NETWORK_FILE_SYSTEMS:
        return None
    return kind

"""What can be wrong with the disk under a folder: it is full, or it is on another machine."""

import errno
import os
import tempfile
from pathlib import Path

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


def network_file_system(folder: Path) -> str | None:
    """The kind of network file system that holds the folder, such as `nfs4`, or None for a local one."""
    import psutil

    real = Path(os.path.realpath(folder))
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    # Of two mounts at one point, the later hides the earlier.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    kind = innermost.fstype.removeprefix("fuse.") if innermost else None
    return kind if kind in _NETWORK_FILE_SYSTEMS else None

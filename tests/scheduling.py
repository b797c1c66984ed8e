"""How pytest-xdist divides the tests among its processes."""

from pathlib import PurePosixPath

from xdist.scheduler import LoadFileScheduling

SHARED_SERVERS = ("fleet", "dashboard")
"""Each of these folders stays in one process, which starts its fleet or its browser once."""
LONG_FOLDERS = ("docs", "service", "backbones", "gpu", "trust", "preparation", "stored", "devices", "training")
"""These come next. The short files of the other folders come last, so that the processes end together."""


class Scheduling(LoadFileScheduling):
    """Hands out the tests in their order. A file's tests stay together, since they share its fixtures."""

    def _split_scope(self, nodeid):
        file = super()._split_scope(nodeid)
        folder = PurePosixPath(file).parent.name
        return folder if folder in SHARED_SERVERS else file


def place_in_order(item):
    first = SHARED_SERVERS + LONG_FOLDERS
    folder = item.path.parent.name
    return first.index(folder) if folder in first else len(first)

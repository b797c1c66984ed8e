import itertools

import numpy as np
import pytest

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import ImportOptions


@pytest.fixture
def pack(tmp_path):
    """Imports a source with the given options, and opens the result."""
    numbers = itertools.count()

    def pack(source, limits=None, **options):
        destination = tmp_path / "packed" / str(next(numbers))
        import_dataset(source, ImportOptions(**options), destination, limits or Limits())
        return PackedSet.open(destination)

    return pack


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def pack_arrays(pack, data):
    def pack_arrays(x, y, groups=None, **options):
        np.savez(data / "set.npz", x=x, y=y, **({} if groups is None else {"groups": groups}))
        return pack(data / "set.npz", **options, group_by=None if groups is None else "groups")

    return pack_arrays

import numpy as np
import pytest

from cnntune.dataset.packed import layout
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.errors import InputError
from tests.dataset.files import noise, sources


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_a_multi_hot_array(pack_arrays, dtype):
    y = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1], [0, 0, 1]])
    packed = pack_arrays(noise(4, 5), y.astype(dtype))
    assert (packed.info.task, packed.info.outputs, packed.y.dtype) == ("multilabel", 3, np.uint8)
    assert (packed.info.classes, packed.y.tolist()) == ({"0": 1, "1": 1, "2": 3}, y.tolist())


def test_one_hot_rows_are_classes_unless_the_task_says_otherwise(pack_arrays):
    y = np.eye(3)[np.arange(9) % 3]
    assert pack_arrays(noise(9, 5), y).info.task == "classification"
    assert pack_arrays(noise(9, 5), y, task="multilabel").y.tolist() == y.tolist()
    with pytest.raises(InputError, match="either 0 or 1, but one is 2"):
        pack_arrays(noise(9, 5), y * 2, task="multilabel")


@pytest.mark.parametrize("seed", range(3))
def test_every_tag_has_its_share_of_each_side(pack_arrays, seed):
    y = np.random.default_rng(seed).random((2000, 6)) < [0.5, 0.3, 0.2, 0.05, 0.02, 0.006]
    split = pack_arrays(noise(2000, 2), y).split(0.2, 0.1, seed)
    for side, share in zip(split, (0.7, 0.2, 0.1), strict=True):
        assert y[side].any(axis=0).all()
        np.testing.assert_allclose(y[side].sum(axis=0), share * y.sum(axis=0), atol=2, rtol=0.1)


def test_a_set_remembers_its_rows_and_groups(pack_arrays):
    x = noise(6, 2)
    x[1] = np.nan
    packed = pack_arrays(x, np.arange(6) % 2, np.array(list("bbacca")))
    assert sources(packed) == [f"x.npy[{row}]" for row in (0, 2, 3, 4, 5)]
    assert (packed.groups.tolist(), packed.folds) == ([1, 0, 2, 2, 0], None)
    assert packed.info.origin == "Labels from y.npy; split drawn by groups."
    (packed.folder / layout.SOURCES).unlink()
    assert PackedSet.open(packed.folder).source(0) is None

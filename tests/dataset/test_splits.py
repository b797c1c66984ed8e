import shutil

import numpy as np
import pytest

from cnntune.dataset.packed.splits import SPLIT_FILES, load_split
from cnntune.spec.errors import InputError
from tests.dataset.files import noise, warnings


def test_sorted_classes_get_a_seeded_stratified_split(pack_arrays, tmp_path):
    packed = pack_arrays(noise(300, 2), np.repeat([0, 1, 2], [200, 80, 20]))
    split = packed.split(0.2, 0.1, 0)
    assert [np.bincount(packed.y[side]).tolist() for side in split] == [[140, 56, 14], [40, 16, 4], [20, 8, 2]]
    for name in SPLIT_FILES:
        shutil.copy(packed.folder / name, tmp_path)
    np.testing.assert_array_equal(load_split(tmp_path, 0.2, 0.1, 0).validation, split.validation)
    assert len(np.intersect1d(packed.split(0.2, 0.1, 1).validation, split.validation)) < 25
    assert not len(packed.split(0.2, 0, 0).test)


@pytest.mark.parametrize("seed", range(20))
def test_duplicates_and_groups_stay_on_one_side(pack_arrays, seed):
    random = np.random.default_rng(seed)
    x, y = random.integers(20_000 if seed % 2 else 150, size=(300, 1)), random.integers(4, size=300)
    groups = random.integers(random.integers(8, 60), size=300) if seed % 2 else None
    split = pack_arrays(x, y, groups).split(0.2, 0.1, seed)
    assert sorted(np.concatenate(split)) == list(range(300))
    assert set(y[split.train]) == {0, 1, 2, 3}
    np.testing.assert_allclose([len(side) / 300 for side in split], [0.7, 0.2, 0.1], atol=0.15 if seed % 2 else 0.04)
    for keys in (x[:, 0], x[:, 0] if groups is None else groups):
        assert sum(len(set(keys[side])) for side in split) == len(set(keys))


def test_groups_of_one_class_each_are_stratified(pack_arrays):
    groups = np.arange(200) // 5
    packed = pack_arrays(noise(200, 2), groups >= 30, groups)
    assert [np.bincount(packed.y[side]).tolist() for side in packed.split(0.2, 0.1, 0)] == [
        [105, 35],
        [30, 10],
        [15, 5],
    ]


def test_few_groups(pack_arrays):
    x, y = noise(60, 2), np.arange(60) % 2
    assert [len(side) for side in pack_arrays(x, y, np.arange(60) // 20).split(0.2, 0.1, 0)] == [20, 20, 20]
    two = pack_arrays(x, y, np.arange(60) // 30)
    assert [len(side) for side in two.split(0.2, 0, 0)] == [30, 30, 0]
    with pytest.raises(InputError, match="Set test to 0"):
        two.split(0.2, 0.1, 0)


def test_a_regression_split_covers_the_range(pack_arrays):
    packed = pack_arrays(noise(200, 2), np.arange(200) + 0.5)
    assert np.bincount(packed.split(0.2, 0.1, 0).validation // 20).tolist() == [4] * 10


def test_an_own_split_loses_only_the_training_copy_of_a_duplicate(pack, data):
    x, y = noise(30, 2), np.arange(30) % 2
    np.savez(data / "set.npz", x_train=x[:21], y_train=y[:21], x_test=x[20:], y_test=y[20:])
    packed = pack(data)
    split = packed.split(0.2, 0.1, 0)
    assert (packed.info.samples, split.test.tolist()) == (31, list(range(21, 31)))
    assert sorted([*split.train, *split.validation]) == list(range(20))
    assert "Only the held-out copy" in warnings(packed)


def test_impossible_splits_are_refused(pack_arrays):
    with pytest.raises(InputError, match="too few distinct"):
        pack_arrays(noise(2, 2), [0, 1]).split(0.2, 0.1, 0)
    with pytest.raises(InputError, match="nothing to train on"):
        pack_arrays(noise(20, 2), np.arange(20) % 2).split(0.6, 0.4, 0)

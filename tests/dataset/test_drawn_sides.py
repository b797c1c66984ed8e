"""A stored search draws its split and its folds again from the seed, so they must never move."""

from types import SimpleNamespace

import numpy as np
import pytest

from cnntune.dataset.grouping.arrangement import Arrangement
from cnntune.dataset.grouping.continuing import continued_sides
from cnntune.dataset.packed.folds import draw_folds
from cnntune.dataset.packed.layout import LEFT_OUT, TEST, TRAIN, VALIDATION
from tests.dataset.files import warnings


def distinct(count):
    return np.arange(count)[:, None]


def tags():
    """Combinations of tags with 21, 20, 19 and fewer samples: on both sides of the size that makes a stratum."""
    rows = np.repeat([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]], [21, 20, 19, 19, 6, 5], axis=0)
    return rows[np.arange(90) * 7 % 90], None


def amounts():
    return np.arange(80) * 37 % 80 + 0.5, None


def classes():
    return np.arange(60) ** 2 % 7 % 3, None


def groups():
    sizes = [24, 1, 2, 9, 3, 3, 1, 14, 4, 2, 6, 5, 1, 5]
    return np.arange(80) // 2 % 3, np.repeat(np.arange(len(sizes)), sizes)


# A letter for each sample: "." trains, "v" validates and "T" tests. Never change these to make a test pass.
PINNED_SIDES = {
    tags: ".....T........v.....v.....Tvv.TvvTvvv...v.v.v...Tv.v......T.v..T.T......vT..v....v........",
    amounts: ".........T....v.....T......Tv.v.v.vvv...TTv.v...vv.v......T....v.T......vv..vT..",
    classes: ".....T....vTT.v.....v...T..vv..vv.v.v...T.T.v...v........v..",
    groups: "........................v...........TTTTTT.vvvvvvvvvvvvvv....TT.................",
}
PINNED_FOLDS = {
    classes: "10120T01120TT21121002221T200211122001210T0T22122001210000112",
    groups: "000000000000000000000000222222222222TTTTTT2111111111111112222TT22222211111211111",
}


@pytest.mark.parametrize("make", PINNED_SIDES)
def test_the_drawn_sides_are_pinned(pack_arrays, make):
    y, group_of = make()
    split = pack_arrays(distinct(len(y)), y, group_of).split(0.2, 0.1, seed=3)
    assert "".join(".vT"[side] for side in split.sides(len(y))) == PINNED_SIDES[make]


@pytest.mark.parametrize("make", PINNED_FOLDS)
def test_the_drawn_folds_are_pinned(pack_arrays, make):
    y, group_of = make()
    packed = pack_arrays(distinct(len(y)), y, group_of)
    letters = np.full(len(y), "T")
    for fold, rows in enumerate(draw_folds(packed.folder, packed.split(0.2, 0.1, seed=3), 3, seed=3)):
        letters[rows] = fold
    assert "".join(letters) == PINNED_FOLDS[make]


def test_a_large_regression_is_split_by_its_deciles(pack_arrays):
    validation = pack_arrays(distinct(400), np.arange(400) + 0.5).split(0.025, 0, seed=3).validation
    assert validation.tolist() == [39, 51, 113, 129, 187, 207, 261, 296, 344, 399]


def test_a_side_takes_missing_classes_only_up_to_35_per_cent_of_the_samples(pack_arrays):
    packed = pack_arrays(distinct(80), np.arange(80) // 4, np.arange(80) // 2)
    assert len(packed.split(0.2, 0, 0).validation) == 28


def test_the_largest_set_of_copies_in_a_class_always_trains(pack_arrays):
    x = np.append(np.zeros(20), np.arange(1, 21))[:, None]
    packed = pack_arrays(x, np.repeat([0, 1], [24, 16]))
    for seed in range(10):
        assert set(range(20)) <= set(packed.split(0.2, 0.1, seed).train)


def test_folds_are_of_one_size_where_each_class_has_fewer_groups_than_there_are_folds(pack_arrays):
    packed = pack_arrays(distinct(24), np.arange(24) // 4, np.arange(24) // 2)
    folds = draw_folds(packed.folder, packed.split(0.2, 0, 0), 4, 0)
    assert [len(rows) for rows in folds] == [6] * 4


def test_an_own_split_is_drawn_again_if_its_copies_would_take_a_class_out_of_training(pack, data):
    x, y = distinct(33), np.repeat([0, 1, 2], [15, 15, 3])
    np.savez(data / "set.npz", x_train=x, y_train=y, x_test=x[30:], y_test=y[30:])
    packed = pack(data)
    assert "so a new split is drawn" in warnings(packed)
    assert set(packed.y[packed.split(0.2, 0.1, 0).train]) == {0, 1, 2}


def test_a_new_sample_that_belongs_with_earlier_ones_on_two_sides_is_left_out(pack_arrays):
    info = pack_arrays(distinct(4), [0, 0, 1, 1]).info
    summary = SimpleNamespace(spec={"dataset": {"source": "x"}}, data=info)
    earlier = SimpleNamespace(summary=summary, sides=np.array([TRAIN, TEST, VALIDATION]))
    # Sample 3 joins the units of the earlier samples 0 and 1, and sample 4 is a copy of the earlier sample 2.
    arrangement = Arrangement(np.array([0, 0, 2, 0, 2]), np.full(5, TRAIN), None, [], info.grouping)
    sides = continued_sides(earlier, np.array([0, 1, 2, -1, -1]), arrangement, np.zeros(5, int))
    assert sides.tolist() == [TRAIN, TEST, VALIDATION, LEFT_OUT, VALIDATION]

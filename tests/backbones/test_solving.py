"""The solved head and the shares of the samples, on cases whose answers are known."""

import numpy as np
import pytest
from scipy import special

from cnntune.spec.tasks import TASKS
from cnntune.worker.training.backbones.shares import stratified_share
from cnntune.worker.training.backbones.solving import Standardiser, solve

pytestmark = pytest.mark.slow
CLASSES = TASKS["classification"]
ROWS = np.arange(100)
ONE_IN_FIVE = (ROWS % 5 == 0).astype(int)


@pytest.mark.parametrize(("class_weights", "expected"), [([1, 1], [0.8, 0.2]), ([1, 4], [0.5, 0.5])])
def test_features_that_tell_nothing_give_the_weighted_shares_of_the_classes(class_weights, expected):
    features = np.zeros((100, 3), np.float32)
    head = solve(CLASSES, features.__getitem__, ROWS, ONE_IN_FIVE, np.array(class_weights), 1.0)
    assert special.softmax(head.bias) == pytest.approx(expected, abs=1e-4)


def test_a_narrow_backbone_counts_as_much_as_a_wide_one():
    features = np.random.default_rng(0).normal(5, [100] * 2 + [0.1] * 18, (100, 20)).astype(np.float32)
    variances = Standardiser.fit(features, [2, 18])(features).var(0)
    assert [variances[:2].sum(), variances[2:].sum()] == pytest.approx([10, 10], rel=1e-3)


def test_a_share_keeps_the_proportions_of_the_classes():
    chosen = stratified_share(ROWS, ONE_IN_FIVE, 0.5, CLASSES)
    assert np.bincount(ONE_IN_FIVE[chosen]).tolist() == [40, 10]

"""Fits a linear head in closed form: ridge regression, which for classes is turned into linear discriminant analysis.

n samples, d features, c outputs
X  n x d  standardised features        Y  n x c  centred targets
R  d x c  the ridge kernel, (X'X + penalty)^-1 X'Y. Where n <= d it is found in the dual form, X'(X X' + penalty)^-1 Y.
H  k x k  for each sample with k copies, its block of the hat matrix: how much the copies' own targets move their
          predictions. With the sample left out, their residuals would be (I - H)^-1 times what they are.

The head's scores are X R M + b, with a c x c `mixing` M and c `offsets` b that depend on the task:

    numbers  M = I, and b is the targets' mean
    tags     Platt scaling: M is diagonal, with one logistic regression for each tag
    classes  with P the diagonal of the classes' shares, U = X'Y P^-1 / n their means, and O = U' R P^-1:
             M = s P^-1 (I - P O)^-1, and b = -s diag(O (I - P O)^-1) / 2 + log(shares) + log(class weights)

Platt's lines and the scale s are fitted to leave-one-out predictions, so the validation side has no part in the fit.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

from cnntune.spec.tasks.base import TaskRules

Array = NDArray[Any]
Read = Callable[[Array], Array]
"""From sample indices to a row of features for each."""

MEASURED_SAMPLES = 2048
"""How many samples a `Standardiser` is fitted on, where all of them would take too much memory."""

_BLOCK = 2048
"""Rows of features that are in memory at once."""
_LEFT_OUT = 1024
"""Samples that get a leave-one-out prediction. More would calibrate better, and take longer."""
_MOST_LEVERAGE = 0.999
"""Keeps I - H invertible where a sample alone decides its own prediction."""
_SPREAD_FLOOR = 0.1
"""This share of the mean spread is added to each feature's, so that nearly constant features are not magnified."""
_SMALLEST_SPREAD = 1e-6
_SMALLEST_PENALTY = 1e-6
"""As a share of the Gram matrix's trace. A smaller penalty is lost in float32's rounding."""
_SMALLEST_PRIOR = 1e-30
"""Stands in for a class's share or weight of 0, which has no logarithm."""
_LOG_SCALE_BOUNDS = (-12, 4)
_LOG_SCALE_TOLERANCE = 0.02
"""The scale s is found to about 2%."""
_NEWTON_STEPS = 12
_NEWTON_DAMPING = 1e-6
"""Keeps the Hessian invertible where all of a tag's scores are equal."""
_SMALLEST_SLOPE = 1e-3
"""A slope below 0 would reverse the order of a tag's scores."""


class Standardiser(NamedTuple):
    """Centres features, and scales them to a variance of about 1."""

    mean: Array
    spread: Array

    @classmethod
    def fit(cls, features: Array, widths: list[int]) -> "Standardiser":
        """`widths` has each backbone's number of features. Each backbone gets the same total variance."""
        spreads = []
        for deviations in np.split(features.std(0), np.cumsum(widths)[:-1]):
            spread = deviations + _SPREAD_FLOOR * deviations.mean() + _SMALLEST_SPREAD
            total_variance = max(float(((deviations / spread) ** 2).sum()), 1.0)
            spreads.append(spread * (total_variance * len(widths) / sum(widths)) ** 0.5)
        return cls(features.mean(0), np.concatenate(spreads).astype(np.float32))

    def __call__(self, features: Array) -> Array:
        standard: Array = (features - self.mean) / self.spread
        return standard


class _Ridge(NamedTuple):
    kernel: Array
    centre: Array
    """The features' mean."""
    moments: Array
    """X'Y / n."""
    left_out: Array
    """The predictions for the first samples, each from all the others."""


def blocks(rows: Array, size: int = _BLOCK) -> Iterator[Array]:
    """Cuts `rows` into batches of `size`. The last may be shorter."""
    return (rows[start : start + size] for start in range(0, len(rows), size))


class Solution(NamedTuple):
    """A solved head, whose scores are `features @ kernel + bias`."""

    kernel: Array
    bias: Array
    left_out: Array
    """The scores of the first samples, each from a head that was solved on all the others."""


def solve(
    rules: TaskRules,
    read: Read,
    rows: Array,
    labels: Array,
    class_weights: Array,
    shrinkage: float,
    copies: int = 1,
    left_out: int = _LEFT_OUT,
) -> Solution:
    """Solves a head on the samples at `rows`, which are in a random order. `read` gives standardised features.

    The first `left_out` rows get a leave-one-out prediction. Each sample may be there as 2 or 4 consecutive `copies`,
    such as its mirror images, which are then left out together.
    """
    if rules.is_exclusive:
        targets = (labels[:, None] == np.arange(len(class_weights))).astype(np.float32)
    else:
        targets = labels.astype(np.float32)
    mean = targets.mean(0)
    ridge = _ridge(read, rows, targets - mean, shrinkage, copies, left_out)
    left_out_count = len(ridge.left_out)
    if rules.is_exclusive:
        mixing, offsets = _discriminant(ridge, labels[:left_out_count], mean, class_weights)
    elif rules.is_independent:
        lines = list(map(_platt_line, ridge.left_out.T, targets[:left_out_count].T))
        slopes, offsets = np.array(lines).T
        mixing = np.diag(slopes)
    else:
        mixing = np.eye(len(mean))
        offsets = mean
    kernel = ridge.kernel @ mixing
    bias = offsets - ridge.centre @ kernel
    return Solution(kernel.astype(np.float32), bias.astype(np.float32), ridge.left_out @ mixing + offsets)


def _ridge(read: Read, rows: Array, targets: Array, shrinkage: float, copies: int, left_out: int = _LEFT_OUT) -> _Ridge:
    count = len(rows)
    first = read(rows[:left_out])
    few, width = first.shape
    penalty = count * shrinkage
    if count <= width:
        # The dual form, in which H = I - penalty (X X' + penalty)^-1.
        x = np.vstack([first, *map(read, blocks(rows[few:]))])
        centre = x.mean(0)
        x -= centre
        factor = _cholesky(x @ x.T, penalty)
        dual = linalg.cho_solve((factor, True), targets, check_finite=False)
        kernel = x.T @ dual
        moments = x.T @ targets
        hats = np.eye(copies) - penalty * _quadratic_forms(factor, np.eye(count, few, dtype=np.float32), copies)
    else:
        # The primal form, in which H = X (X'X + penalty)^-1 X'. X may not fit in memory, so it is read in blocks.
        centre = np.sum([read(block).sum(0) for block in blocks(rows)], axis=0) / count
        gram = np.zeros((width, width), np.float32)
        moments = np.zeros((width, targets.shape[1]), np.float32)
        for block, block_targets in zip(blocks(rows), blocks(targets), strict=True):
            x = read(block) - centre
            gram += x.T @ x
            moments += x.T @ block_targets
        factor = _cholesky(gram, penalty)
        kernel = linalg.cho_solve((factor, True), moments, check_finite=False)
        hats = _quadratic_forms(factor, (first - centre).T, copies)
    residuals = targets[:few] - (first - centre) @ kernel
    return _Ridge(kernel, centre, moments / count, targets[:few] - _left_out_residuals(hats, residuals))


def _left_out_residuals(hats: Array, residuals: Array) -> Array:
    """(I - H)^-1 times each sample's residuals. The inverse is taken by H's eigenvalues, so that they can be capped."""
    samples, copies, _ = hats.shape
    leverages, axes = np.linalg.eigh(hats)
    inverses = (axes / (1 - leverages.clip(0, _MOST_LEVERAGE))[:, None]) @ axes.transpose(0, 2, 1)
    return np.asarray((inverses @ residuals.reshape(samples, copies, -1)).reshape(residuals.shape))


def _cholesky(gram: Array, penalty: float) -> Array:
    """The lower triangle L with L L' = gram + penalty I. It overwrites `gram`."""
    gram[np.diag_indices_from(gram)] += max(penalty, _SMALLEST_PENALTY * float(gram.trace()))
    return np.asarray(linalg.cholesky(gram, lower=True, overwrite_a=True, check_finite=False))


def _quadratic_forms(factor: Array, columns: Array, copies: int) -> Array:
    """C' (L L')^-1 C for each run C of `copies` columns, where L is `factor`."""
    solved = linalg.solve_triangular(factor, columns, lower=True, check_finite=False).T
    by_sample = solved.reshape(-1, copies, len(factor))
    return np.asarray(by_sample @ by_sample.transpose(0, 2, 1))


def _discriminant(ridge: _Ridge, labels: Array, shares: Array, class_weights: Array) -> tuple[Array, Array]:
    """M and b for classes.

    Discriminant analysis inverts the scatter within the classes, where ridge inverted the total scatter. Woodbury's
    identity takes the scatter between the classes out of that inverse, at the cost of one c x c inversion.
    """
    divisor = np.where(shares > 0, shares, 1.0).astype(np.float64)
    overlap = (ridge.moments / divisor).T @ (ridge.kernel / divisor)
    woodbury = np.linalg.inv(np.eye(len(shares)) - shares[:, None] * overlap)
    offsets = -np.diag(overlap @ woodbury) / 2
    mixing = woodbury / divisor[:, None]
    log_priors = np.log(np.maximum(shares, _SMALLEST_PRIOR))
    log_weights = np.log(np.maximum(class_weights, _SMALLEST_PRIOR))
    scale = _calibrated_scale(ridge.left_out @ mixing + offsets, labels, log_priors)
    return scale * mixing, scale * offsets + log_priors + log_weights


def _calibrated_scale(scores: Array, labels: Array, log_priors: Array) -> Any:
    """Temperature scaling: the factor on the scores that gives the lowest cross-entropy."""

    def loss(log_scale: float) -> float:
        scaled = np.exp(log_scale) * scores
        of_labels = special.log_softmax(scaled + log_priors, axis=1)[np.arange(len(labels)), labels]
        # One more sample, with every class as its label, keeps the scale finite where all predictions are right.
        of_tie = len(labels) ** -1 * special.log_softmax(scaled, axis=1).mean(1).sum()
        return float(-of_labels.sum() - of_tie)

    options = {"xatol": _LOG_SCALE_TOLERANCE}
    return np.exp(optimize.minimize_scalar(loss, bounds=_LOG_SCALE_BOUNDS, method="bounded", options=options).x)


def _platt_line(scores: Array, has_tag: Array) -> tuple[float, float]:
    """The slope and the offset that make one tag's scores logits, by Newton's method on Platt's softened targets."""
    positives = has_tag.sum()
    negatives = len(has_tag) - positives
    targets = np.where(has_tag > 0.5, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    design = np.column_stack([scores, np.ones(len(scores))]).astype(np.float64)
    line = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        probabilities = special.expit(design @ line)
        gradient = design.T @ (probabilities - targets)
        hessian = (design.T * probabilities * (1 - probabilities)) @ design
        line -= np.linalg.solve(hessian + _NEWTON_DAMPING * np.eye(2), gradient)
    slope, offset = line.tolist()
    return max(slope, _SMALLEST_SLOPE), offset

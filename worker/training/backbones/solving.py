"""Fits a linear head in closed form: ridge regression, which for classes is turned into linear discriminant analysis.

n samples, d features, c outputs
X  n x d  standardised features        Y  n x c  centred targets
R  d x c  (X'X + penalty)^-1 X'Y, found from X X' where that is the smaller matrix
H  k x k  for each sample with k copies: how much their own targets move their predictions. With the sample left out,
          their residuals would be (I - H)^-1 times what they are.

Those left-out predictions set the scale of the probabilities, so the validation split has no part in the fit.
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

_BLOCK = 2048
_LEFT_OUT = 1024
_MOST_LEVERAGE = 0.999
"""It keeps I - H invertible where a sample alone decides its own prediction."""
_SPREAD_FLOOR = 0.1
"""Of the mean spread. It keeps nearly constant features from being blown up."""


class Standardiser(NamedTuple):
    mean: Array
    spread: Array

    @classmethod
    def fit(cls, features: Array, widths: list[int]) -> "Standardiser":
        """Each backbone's `widths` features get the same variance in all, and a feature has about 1."""
        spreads = []
        for part in np.split(features.std(0), np.cumsum(widths)[:-1]):
            spread = part + _SPREAD_FLOOR * part.mean() + 1e-6
            total = max(float(((part / spread) ** 2).sum()), 1.0)
            spreads.append(spread * (total * len(widths) / sum(widths)) ** 0.5)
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
    return (rows[start : start + size] for start in range(0, len(rows), size))


class Solution(NamedTuple):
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
    """`read` gives standardised features, and `rows` are in a random order. The first `left_out` are each left out.

    Each sample may be there as 2 or 4 `copies` in a row, which are then left out together.
    """
    is_single = rules.is_exclusive
    targets = (labels[:, None] == np.arange(len(class_weights)) if is_single else labels).astype(np.float32)
    mean = targets.mean(0)
    ridge = _ridge(read, rows, targets - mean, shrinkage, copies, left_out)
    # A head's scores are the ridge's predictions, times `mixing`, plus `offsets`.
    if is_single:
        mixing, offsets = _discriminant(ridge, labels[: len(ridge.left_out)], mean, class_weights)
    elif rules.is_independent:
        slopes, offsets = np.array(list(map(_logistic, ridge.left_out.T, targets[: len(ridge.left_out)].T))).T
        mixing = np.diag(slopes)
    else:
        mixing, offsets = np.eye(len(mean)), mean
    kernel = ridge.kernel @ mixing
    bias = offsets - ridge.centre @ kernel
    return Solution(kernel.astype(np.float32), bias.astype(np.float32), ridge.left_out @ mixing + offsets)


def _ridge(read: Read, rows: Array, targets: Array, shrinkage: float, copies: int, left_out: int = _LEFT_OUT) -> _Ridge:
    count, few, first = len(rows), min(len(rows), left_out), read(rows[:left_out])
    penalty = count * shrinkage
    if count <= first.shape[1]:
        x = np.vstack([first, *map(read, blocks(rows[few:]))])
        centre = x.mean(0)
        x -= centre
        factor = _factor(x @ x.T, penalty)
        dual = linalg.cho_solve((factor, True), targets, check_finite=False)
        kernel, moments = x.T @ dual, x.T @ targets
        own = np.eye(copies) - penalty * _overlaps(factor, np.eye(count, few, dtype=np.float32), copies)
    else:
        centre = np.sum([read(block).sum(0) for block in blocks(rows)], axis=0) / count
        gram, moments = np.zeros((len(centre),) * 2, np.float32), np.zeros((len(centre), targets.shape[1]), np.float32)
        for block, block_targets in zip(blocks(rows), blocks(targets), strict=True):
            x = read(block) - centre
            gram += x.T @ x
            moments += x.T @ block_targets
        factor = _factor(gram, penalty)
        kernel = linalg.cho_solve((factor, True), moments, check_finite=False)
        own = _overlaps(factor, (first - centre).T, copies)
    residuals = (targets[:few] - (first - centre) @ kernel).reshape(len(own), copies, -1)
    leverages, axes = np.linalg.eigh(own)
    growth = (axes / (1 - leverages.clip(0, _MOST_LEVERAGE))[:, None]) @ axes.transpose(0, 2, 1)
    left_out_residuals = (growth @ residuals).reshape(few, -1)
    return _Ridge(kernel, centre, moments / count, targets[:few] - left_out_residuals)


def _factor(gram: Array, penalty: float) -> Array:
    # Below a millionth of the diagonal's sum, a penalty is lost in float32's rounding.
    gram[np.diag_indices_from(gram)] += max(penalty, 1e-6 * float(gram.trace()))
    return np.asarray(linalg.cholesky(gram, lower=True, overwrite_a=True, check_finite=False))


def _overlaps(factor: Array, columns: Array, copies: int) -> Array:
    """C' (L L')^-1 C for each run C of `copies` columns, where L is `factor`."""
    solved = linalg.solve_triangular(factor, columns, lower=True, check_finite=False).T
    by_sample = solved.reshape(-1, copies, len(factor))
    return np.asarray(by_sample @ by_sample.transpose(0, 2, 1))


def _discriminant(ridge: _Ridge, labels: Array, shares: Array, class_weights: Array) -> tuple[Array, Array]:
    """By Woodbury's identity, which takes the scatter between the classes out of the total that ridge inverted."""
    divisor = np.where(shares > 0, shares, 1.0).astype(np.float64)
    overlap = (ridge.moments / divisor).T @ (ridge.kernel / divisor)
    mixing = np.linalg.inv(np.eye(len(shares)) - shares[:, None] * overlap)
    offsets, mixing = -np.diag(overlap @ mixing) / 2, mixing / divisor[:, None]
    scores, priors = ridge.left_out @ mixing + offsets, np.log(np.maximum(shares, 1e-30))

    def loss(log_scale: float) -> float:
        logs = special.log_softmax(np.exp(log_scale) * scores + priors, axis=1)[np.arange(len(labels)), labels]
        # As if one more sample were a tie, which keeps the scale finite where all are right.
        return float(
            -logs.sum() - logs.size**-1 * special.log_softmax(np.exp(log_scale) * scores, axis=1).mean(1).sum()
        )

    scale = np.exp(optimize.minimize_scalar(loss, bounds=(-12, 4), method="bounded", options={"xatol": 0.02}).x)
    return scale * mixing, scale * offsets + priors + np.log(np.maximum(class_weights, 1e-30))


def _logistic(scores: Array, has: Array) -> tuple[float, float]:
    """The slope and the offset that make one tag's scores logits, by Newton's method on Platt's softened targets."""
    targets = np.where(has > 0.5, (has.sum() + 1) / (has.sum() + 2), 1 / (len(has) - has.sum() + 2))
    terms, line = np.column_stack([scores, np.ones(len(scores))]).astype(np.float64), np.zeros(2)
    for _ in range(12):
        chances = special.expit(terms @ line)
        line -= np.linalg.solve(
            (terms.T * chances * (1 - chances)) @ terms + 1e-6 * np.eye(2), terms.T @ (chances - targets)
        )
    return max(float(line[0]), 1e-3), float(line[1])

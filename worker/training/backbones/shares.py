"""Chooses the training samples of a model that learns from only a share of them."""

import numpy as np

from cnntune.spec.backbones.sections import FEWEST_OF_A_CLASS
from cnntune.spec.tasks.base import TaskRules
from cnntune.worker.training.backbones.tensors import Array
from cnntune.worker.training.data.feed import Feed


def rows_to_learn_from(feed: Feed, share: float) -> Array:
    """That share of the training samples, in the random order that `solve` needs.

    A refit gets the share that its trial had and all of the validation samples, so its features are already cached.
    """
    split, rules = feed.split, feed.task.rules
    rows = split.train
    if share < 1:
        added_by_refit = np.intersect1d(split.train, split.validation)
        of_trial = np.setdiff1d(split.train, added_by_refit)
        rows = np.union1d(stratified_share(of_trial, feed.labels(of_trial), share, rules), added_by_refit)
    return stratified_share(rows, feed.labels(rows), 1.0, rules)


def stratified_share(rows: Array, labels: Array, share: float, rules: TaskRules) -> Array:
    """A share of `rows` with the classes in their proportions, and at least `FEWEST_OF_A_CLASS` of each class or tag.

    The order is random but fixed, so a smaller share is part of a larger one.
    """
    order = np.random.default_rng(0).permutation(len(rows))
    is_needed = np.zeros(len(rows), bool)
    if rules.is_exclusive:
        ranks = _ranks_in_class(labels[order])
        # Sorting by how far through its class each sample is spreads every class evenly along the order.
        turns = np.argsort(ranks / np.bincount(labels)[labels[order]], kind="stable")
        order = order[turns]
        is_needed = ranks[turns] < FEWEST_OF_A_CLASS
    elif rules.is_independent:
        for has_tag in labels[order].T:
            is_needed[np.flatnonzero(has_tag)[:FEWEST_OF_A_CLASS]] = True
    is_needed[: max(round(share * len(rows)), FEWEST_OF_A_CLASS)] = True
    chosen: Array = rows[order[is_needed]]
    return chosen


def _ranks_in_class(classes: Array) -> Array:
    """For each sample, how many of its class come before it."""
    by_class = np.argsort(classes, kind="stable")
    ranks = np.empty(len(classes), np.intp)
    ranks[by_class] = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
    return ranks

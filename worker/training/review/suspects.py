"""Ranks the labels that are probably wrong, by what a head predicts for each sample without having learned from it.

Wrong labels also mislead the head about their neighbours. So it is solved twice: the second time without the labels
that the first found most doubtful. `benchmarks/suspects.py` measures the result.
"""

import numpy as np

from cnntune.dataset.labelling.encoded import LABELS
from cnntune.spec.wire.reports import Suspect
from cnntune.worker.training.backbones.solving import Read, Solution, Standardiser, blocks, solve
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.tasks.base import Array, Task

SHRINKAGE = 0.5
_MOST_VALUES, _MOST_FITTED = 48 << 20, 12_000
"""The head is solved on no more feature values or samples than these, since all are in memory at once."""
_MOST_DISTRUSTED = 0.25
"""Of a class. A rare or hard class is doubted as a whole, and the second head must still know it."""
_MOST_SUSPECTS = 2000
_SIDES = ("train", "val", "test")


def unseen_scores(read: Read, widths: list[int], known: Array, others: Array, labels: Array, task: Task) -> Array:
    """The scores of the samples at `known` and then of those at `others`, each from a head that has not seen it.

    The head learns from the `known`, whose `labels` are given, and each of them is left out in turn.
    """
    fitted = np.random.default_rng(0).permutation(len(known))[: min(_MOST_VALUES // sum(widths), _MOST_FITTED)]
    features = read(known[fitted])
    standardise = Standardiser.fit(features, widths)

    def solve_on(places: Array) -> Solution:
        def read_standardised(some: Array) -> Array:
            return standardise(features[some])

        equal_weights, own = np.ones(task.info.outputs), labels[fitted[places]]
        return solve(task.rules, read_standardised, places, own, equal_weights, SHRINKAGE, left_out=len(places))

    first = solve_on(np.arange(len(fitted)))
    trusted = _trusted(task.doubts(first.left_out, labels[fitted]), labels[fitted], task)
    head = solve_on(trusted)

    rows = np.concatenate([known, others])
    scores = np.empty((len(rows), task.info.outputs))
    scores[fitted[trusted]] = head.left_out
    for places in blocks(np.setdiff1d(np.arange(len(rows)), fitted[trusted])):
        scores[places] = standardise(read(rows[places])) @ head.kernel + head.bias
    return scores


def _trusted(doubts: Array, labels: Array, task: Task) -> Array:
    """The places of all samples but the worse half of the doubted ones."""
    if task.rules.has_classes:
        labels = labels.astype(int)
    strata = LABELS[task.info.task](labels, task.info.classes).strata()
    allowance = (_MOST_DISTRUSTED * np.bincount(strata)).astype(int)
    is_trusted = np.ones(len(doubts), bool)
    for place in np.argsort(-doubts, kind="stable")[: np.count_nonzero(doubts) // 2]:
        if allowance[strata[place]]:
            allowance[strata[place]] -= 1
            is_trusted[place] = False
    return np.flatnonzero(is_trusted)


def ranked_suspects(rows: Array, scores: Array, feed: Feed, sides: Array) -> tuple[Suspect, ...]:
    """The doubtful files, worst first. A label that a user has confirmed or corrected is never among them."""
    # A clip that was cut into several samples is judged by the mean of their scores.
    paths = np.array([feed.data.source(row) or f"sample {row}" for row in rows.tolist()])
    _, firsts, files = np.unique(paths, return_index=True, return_inverse=True)
    means = np.zeros((len(firsts), scores.shape[1]))
    np.add.at(means, files, scores / np.bincount(files)[files, None])
    samples, labels = rows[firsts], feed.labels(rows[firsts])
    doubts = np.where(np.isin(samples, feed.data.confirmed), 0.0, feed.task.doubts(means, labels))
    worst = np.argsort(-doubts, kind="stable")[: min(np.count_nonzero(doubts), _MOST_SUSPECTS)]
    if not len(worst):
        return ()
    targets, suggested = LABELS[feed.info.task](feed.data.y, feed.info.classes), feed.task.likeliest(means[worst])
    return tuple(
        Suspect(
            sample=samples[place],
            path=paths[firsts[place]],
            label=targets.written(samples[place]),
            suggested=suggestion,
            side=_SIDES[sides[samples[place]]],
            doubt=round(doubts[place], 6),
        )
        for place, suggestion in zip(worst, feed.task.written(suggested), strict=True)
    )

"""Ranks the labels that are probably wrong, by what a head predicts for each sample without having learned from it."""

import numpy as np

from cnntune.dataset.labelling.encoded import LABELS
from cnntune.spec.wire.reports import Suspect
from cnntune.worker.training.backbones.solving import Read, Standardiser, blocks, solve
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.tasks.base import Array, Task

SHRINKAGE = 0.5
_MOST_VALUES, _MOST_FITTED = 48 << 20, 12_000
"""The head is solved on no more features or samples than these, since all are in memory at once."""
_MOST_SUSPECTS = 2000
_SIDES = ("train", "val", "test")


def unseen_scores(read: Read, widths: list[int], known: Array, others: Array, labels: Array, task: Task) -> Array:
    """For the samples at `known` and then those at `others`: each one's scores from a head that has not seen it.

    The head learns from the `known`, whose `labels` are given, and each of them is left out in turn.
    """
    order = np.random.default_rng(0).permutation(len(known))
    fitted, rest = np.split(order, [min(_MOST_VALUES // sum(widths), _MOST_FITTED)])
    features = read(known[fitted])
    standardise = Standardiser.fit(features, widths)
    head = solve(
        task.rules,
        lambda places: standardise(features[places]),
        np.arange(len(fitted)),
        labels[fitted],
        np.ones(task.info.outputs),
        SHRINKAGE,
        left_out=len(fitted),
    )
    rows = np.concatenate([known, others])
    scores = np.empty((len(rows), task.info.outputs))
    scores[fitted] = head.left_out
    for places in blocks(np.concatenate([rest, np.arange(len(known), len(rows))])):
        scores[places] = standardise(read(rows[places])) @ head.kernel + head.bias
    return scores


def ranked_suspects(rows: Array, scores: Array, feed: Feed, sides: Array) -> tuple[Suspect, ...]:
    """A clip that was cut into several samples is judged by their mean. A label that a user has looked at is spared."""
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

"""A large frozen backbone with a solved head, whose answers a small model learns from (Hinton et al., 2015).

Its features are a cached output like any other, so it is computed once for all the trials that it teaches.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from cnntune.spec.backbones.sections import ChosenBackbone, Mirror
from cnntune.worker.training.backbones.features import FrozenFeatures
from cnntune.worker.training.backbones.model import adapter_for
from cnntune.worker.training.backbones.solving import MEASURED_SAMPLES, Standardiser, blocks, solve
from cnntune.worker.training.backbones.tensors import Array
from cnntune.worker.training.cached_output import Progress
from cnntune.worker.training.engines.base import TrialSetup

_SHRINKAGE = 0.5
"""As `head.shrinkage`, for the teacher's own head, which is not searched."""
_TEACHER_WEIGHT = 0.5
"""The share of the teacher's answer in a target. The rest is the sample's label."""


class Teacher:
    """Scores the given mirror images of each training sample, and of each picture without a label."""

    def __init__(self, backbone: ChosenBackbone, mirrors: Sequence[Mirror], setup: TrialSetup) -> None:
        self._feed = setup.feed
        workspace = setup.workspace
        adapter = adapter_for(setup.assignment.plan, backbone)
        half = setup.recipe.mixed_precision is not False
        self._features = [
            FrozenFeatures(backbone, adapter, mirror, setup.feed, workspace, half=half, threads=workspace.share.threads)
            for mirror in mirrors
        ]
        self._scores: Array = np.empty(0, np.float32)
        """By mirror image and row."""

    def study(self, labelled: Array, progress: Progress) -> None:
        """Solves the teacher's head on `labelled`, which are all of the student's samples, and works out its scores."""
        feed, task = self._feed, self._feed.task
        rows = np.concatenate([labelled, feed.data.unlabelled_rows])
        self._scores = np.zeros((len(self._features), rows.max() + 1, task.info.outputs), np.float32)
        with self._opened():
            for features in self._features:
                features.prepare(rows, progress)
            plain = self._features[0]
            standardise = Standardiser.fit(plain.read(labelled[:MEASURED_SAMPLES]), [plain.width])
            kernel, bias, _ = solve(
                task.rules,
                lambda batch: standardise(plain.read(batch)),
                labelled,
                feed.labels(labelled),
                np.ones(task.info.outputs, np.float32),
                _SHRINKAGE,
            )
            for scores, features in zip(self._scores, self._features, strict=True):
                for batch in blocks(rows):
                    scores[batch] = standardise(features.read(batch)) @ kernel + bias

    def labels(self, rows: Array) -> Array:
        """A sample's own label or, for a picture that has none, the teacher's answer."""
        is_labelled = rows < len(self._feed.data.y)
        labels = self._feed.labels(np.where(is_labelled, rows, 0))
        labels[~is_labelled] = self._feed.task.likeliest(self._scores[0, rows[~is_labelled]])
        return labels

    def answers(self, rows: Array, mirrors: Array) -> Array:
        """The teacher's soft targets, for the mirror image that `mirrors` numbers for each row."""
        return self._feed.task.soft_targets(self._scores[mirrors, rows]).astype(np.float32)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            for features in self._features:
                stack.enter_context(features.opened())
            yield


def blended(targets: Any, answers: Any) -> Any:
    """What a student is trained towards: part its labels, part the teacher's answers."""
    return (1 - _TEACHER_WEIGHT) * targets + _TEACHER_WEIGHT * answers

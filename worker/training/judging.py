"""What a score is worth: how sure it is, what guessing would get, and how it holds on unfamiliar samples."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cnntune.dataset.grouping.sketches import likeness_vectors, sketch
from cnntune.dataset.labelling.encoded import LABELS
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.splits import Split
from cnntune.spec.noise import wilson
from cnntune.spec.objectives import is_maximized
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.text.counting import counted
from cnntune.spec.wire.reports import Guess, Subset
from cnntune.worker.training.engines.predictor import Prediction
from cnntune.worker.training.tasks.base import Array, Task

Measure = Callable[[Array], float]
"""A metric, on the held-out samples at the given rows."""

_MOST_RESAMPLES = 200
_FEWEST_RESAMPLES = 40
_RESAMPLED_VALUES = 20_000_000
"""Beyond the fewest resamples, a bootstrap reads at most this many scores, which bounds its time."""
_FEW_SAMPLES = 30
"""With fewer held-out samples, the user is warned."""
_FEW_OF_A_KIND = 10
"""With fewer groups, or samples of some class, the user is warned. Fewer groups are also too few to resample."""
_NAMED_CLASSES = 5
_ONE_SIDED = ("recall", "precision")
"""A constant answer can score perfectly on these, so the model and the guess are compared by balanced accuracy."""
_UNFAMILIAR_SHARE = 0.25
_FEWEST_UNFAMILIAR = 20
"""The score of fewer samples is too noisy to report."""
_MOST_COMPARED = 20_000
"""The held-out samples are compared with at most this many training samples, which bounds the time."""
_SKETCHED_AT_ONCE = 512
_COMPARED_AT_ONCE = 256
"""These two bound the memory."""


class Labelled(Protocol):
    """A data set with its split, as a `Feed` has it."""

    info: DatasetInfo
    data: PackedSet
    split: Split
    task: Task

    def labels(self, indices: Any) -> Array: ...


@dataclass
class Judge:
    """Works out the parts of an `Evaluation` that go beyond the metrics, for one model on the held-out samples.

    A unit is a set of samples that are not independent, such as copies or one subject's. The split keeps each together.
    """

    prediction: Prediction
    indices: Array
    """The held-out samples' places in the data set."""
    feed: Labelled
    compared: PackedSet
    """The same samples, in the form in which their likeness is judged."""
    show_life: Callable[[], None]

    def interval(self, measure: Measure, score: float, count: int | None) -> tuple[float, float]:
        """The score's 95% interval. `count` is its denominator, if it is a plain share of samples."""
        if count is None:
            return self._bootstrap(measure, score)
        if len(self._units) == len(self.indices):
            return wilson(score, count)
        if len(self._units) >= _FEW_OF_A_KIND:
            # The bootstrap knows of the units, but has no width where all answers are right. The interval spans both.
            lows, highs = zip(wilson(score, count), self._bootstrap(measure, score), strict=True)
            return min(lows), max(highs)
        if self._units_have_one_label:
            # The frames of one video are all right or all wrong, so they are worth one sample.
            count = min(count, len(self._units))
        return wilson(score, count)

    def guess(self, name: str, interval: tuple[float, float] | None) -> Guess:
        """Compares the model with the best constant answer. `interval` is the model's for the metric, if known."""
        task, scores, labels = self.prediction.task, self.prediction.scores, self.prediction.labels
        if name in _ONE_SIDED:
            name, interval = "balanced_accuracy", None
        elif name not in task.metrics:
            name, interval = task.metrics[0], None
        description, answer = task.guess(self.feed.labels(self.feed.split.train))
        guessed = task.with_thresholds({}).measure(name, np.broadcast_to(answer, scores.shape), labels)
        own = task.measure(name, scores, labels)
        if interval is None:
            count = task.share_of(name, scores, labels)
            interval = self.interval(lambda rows: task.measure(name, scores[rows], labels[rows]), own, count)
        low, high = interval
        is_beaten = low > guessed if is_maximized(name) else high < guessed
        return Guess(
            description=description,
            metric=name,
            score=task.reported(name, guessed),
            model_score=task.reported(name, own),
            is_beaten=is_beaten,
        )

    def unfamiliar(self, name: str, measure: Measure) -> Subset | None:
        """The score of the held-out pictures or sounds that are least like any training sample."""
        count = round(_UNFAMILIAR_SHARE * len(self.indices))
        if count < _FEWEST_UNFAMILIAR or self.feed.info.kind not in ("images", "audio"):
            return None
        if np.isin(self.indices[0], self.feed.split.train):
            # `cnntune evaluate` has no training samples, and puts the scored ones on that side too.
            return None
        score = measure(np.argsort(self._likeness_to_training(), kind="stable")[:count])
        if not np.isfinite(score):
            return None
        return Subset(samples=count, score=self.prediction.task.reported(name, score))

    def warnings(self) -> Iterator[str]:
        """Sentences on held-out samples that are too few to trust."""
        labels = self.prediction.labels
        side, mend = "test", "Add data, or raise dataset.test."
        if not len(self.feed.split.test):
            side, mend = "validation", "Add data."
        rules = self.feed.task.rules
        if len(labels) < _FEW_SAMPLES:
            yield f"The {side} score rests on only {counted(len(labels), 'sample')}. {mend}"
        elif rules.has_classes and (scarce := self._scarce_classes()):
            yield f"The {side} split has only a handful of some {rules.outputs}: {scarce}. {mend}"
        if self.feed.data.groups is None:
            return
        groups = len(set(self.feed.data.groups[self.indices]))
        if groups < _FEW_OF_A_KIND:
            yield f"The {side} samples come from only {counted(groups, 'group')}. Others may score quite differently."

    def _scarce_classes(self) -> str:
        """Lists the classes or tags that few held-out samples have, the scarcest first. Empty if there are none."""
        info = self.feed.info
        counts = LABELS[info.task].count(self.prediction.labels, info.outputs)
        few = sorted((count, name) for count, name in zip(counts, info.classes, strict=True) if count < _FEW_OF_A_KIND)
        words = ", ".join(f"{count} of {name!r}" for count, name in few[:_NAMED_CLASSES])
        if len(few) > _NAMED_CLASSES:
            words += f", and under {_FEW_OF_A_KIND} of {len(few) - _NAMED_CLASSES} more"
        return words

    def _likeness_to_training(self) -> Array:
        """For each held-out sample: how like it the most similar training sample is."""
        train = self.feed.split.train
        stride = math.ceil(len(train) / _MOST_COMPARED)
        rows = np.concatenate([self.indices, train[::stride]])
        batches = np.array_split(rows, math.ceil(len(rows) / _SKETCHED_AT_ONCE))
        vectors = likeness_vectors(np.concatenate([sketch(self.compared.gather(batch)) for batch in batches]))
        held_out, known = np.split(vectors, [len(self.indices)])
        parts = np.array_split(held_out, math.ceil(len(held_out) / _COMPARED_AT_ONCE))
        return np.concatenate([(part @ known.T).max(axis=1) for part in parts])

    @cached_property
    def _units(self) -> list[Array]:
        """The held-out rows of each unit."""
        return rows_by_unit(units_of(self.feed.data)[self.indices])

    @property
    def _units_have_one_label(self) -> bool:
        labels = self.prediction.labels
        return all((labels[rows] == labels[rows[0]]).all() for rows in self._units)

    def _bootstrap(self, measure: Measure, score: float) -> tuple[float, float]:
        """The percentile bootstrap's interval. Where it can, it resamples whole units."""
        count = len(self.indices)
        units = self._units
        by_unit = len(units) < count and (len(units) >= _FEW_OF_A_KIND or self._units_have_one_label)
        random = np.random.default_rng(0)
        draws = []
        for _ in range(min(_MOST_RESAMPLES, _FEWEST_RESAMPLES + _RESAMPLED_VALUES // self.prediction.scores.size)):
            if by_unit:
                draws.append(measure(resample(units, random)))
            else:
                draws.append(measure(random.integers(count, size=count)))
            self.show_life()
        # The reported loss may hold a weight penalty, which does not depend on the samples.
        low, high = np.nanpercentile(draws, [2.5, 97.5]) + (score - measure(np.arange(count)))
        return min(float(low), score), max(float(high), score)


def units_of(data: PackedSet) -> Array:
    """The number of each sample's unit."""
    _, units, _ = np.load(data.folder / layout.SPLIT)
    return np.asarray(units)


def rows_by_unit(units: Array) -> list[Array]:
    """For each distinct number in `units`, the places that have it."""
    order = np.argsort(units, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(units[order])) + 1)


def resample(units: list[Array], random: np.random.Generator) -> Array:
    """One draw of a cluster bootstrap: the rows of as many units as there are, drawn with replacement."""
    return np.concatenate([units[unit] for unit in random.integers(len(units), size=len(units)).tolist()])

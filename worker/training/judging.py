"""What a score is worth: how sure it is, what guessing would get, and how it holds on unfamiliar samples."""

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

_RESAMPLES = 200
_RESAMPLED_VALUES = 20_000_000
_FEW_SAMPLES, _FEW_OF_A_KIND = 30, 10
_NAMED = 5
_ONE_SIDED = ("recall", "precision")
"""A guess can max these out."""
_UNFAMILIAR_SHARE, _FEWEST_UNFAMILIAR = 0.25, 20
_SKETCHED_AT_ONCE = 512
_MOST_COMPARED = 20_000
"""Of the training samples, when the held-out ones are compared with them."""


class Labelled(Protocol):
    """A data set with its split, as a `Feed` has it."""

    info: DatasetInfo
    data: PackedSet
    split: Split
    task: Task

    def labels(self, indices: Any) -> Array: ...


@dataclass
class Judge:
    prediction: Prediction
    indices: Array
    """The held-out samples' places in the data set."""
    feed: Labelled
    compared: PackedSet
    """The same samples, in the form in which their likeness is judged."""
    show_life: Callable[[], None]

    def interval(self, measure: Measure, score: float, count: int | None) -> tuple[float, float]:
        """95%. `count` is the number of samples that the score is a plain share of, if it is one."""
        if count is None:
            return self._bootstrap(measure, score)
        if len(self._units) == len(self.indices):
            return wilson(score, count)
        if len(self._units) >= _FEW_OF_A_KIND:
            lows, highs = zip(wilson(score, count), self._bootstrap(measure, score), strict=True)
            return min(lows), max(highs)
        # The frames of one video are all right or all wrong, so they are worth one sample.
        return wilson(score, min(count, len(self._units)) if self._share_labels else count)

    def guess(self, name: str, interval: tuple[float, float] | None) -> Guess:
        """`interval` is the model's for that metric, unless the user's own code measured it."""
        task, scores, labels = self.prediction.task, self.prediction.scores, self.prediction.labels
        if name in _ONE_SIDED:
            name, interval = "balanced_accuracy", None
        elif name not in task.metrics:
            name, interval = task.metrics[0], None
        description, answer = task.guess(self.feed.labels(self.feed.split.train))
        guessed = task.with_thresholds({}).measure(name, np.broadcast_to(answer, scores.shape), labels)
        own = task.measure(name, scores, labels)
        low, high = interval or self.interval(
            lambda rows: task.measure(name, scores[rows], labels[rows]), own, task.share_of(name, scores, labels)
        )
        return Guess(
            description=description,
            metric=name,
            score=task.reported(name, guessed),
            model_score=task.reported(name, own),
            is_beaten=low > guessed if is_maximized(name) else high < guessed,
        )

    def unfamiliar(self, name: str, measure: Measure) -> Subset | None:
        count, train = round(_UNFAMILIAR_SHARE * len(self.indices)), self.feed.split.train
        if (
            count < _FEWEST_UNFAMILIAR
            or self.feed.info.kind not in ("images", "audio")
            or np.isin(self.indices[0], train)
        ):
            return None
        train = train[:: -(-len(train) // _MOST_COMPARED)]
        rows = np.concatenate([self.indices, train])
        blocks = np.array_split(rows, -(-len(rows) // _SKETCHED_AT_ONCE))
        vectors = likeness_vectors(np.concatenate([sketch(self.compared.gather(block)) for block in blocks]))
        held_out, known = np.split(vectors, [len(self.indices)])
        nearest = [(part @ known.T).max(axis=1) for part in np.array_split(held_out, -(-len(held_out) // 256))]
        score = measure(np.argsort(np.concatenate(nearest), kind="stable")[:count])
        return Subset(samples=count, score=self.prediction.task.reported(name, score)) if np.isfinite(score) else None

    def warnings(self) -> Iterator[str]:
        labels, info, rules = self.prediction.labels, self.feed.info, self.feed.task.rules
        side, mend = "test", "Add data, or raise dataset.test."
        if not len(self.feed.split.test):
            side, mend = "validation", "Add data."
        if len(labels) < _FEW_SAMPLES:
            yield f"The {side} score rests on only {counted(len(labels), 'sample')}. {mend}"
        elif rules.has_classes:
            counts = LABELS[info.task].count(labels, info.outputs)
            if few := sorted(pair for pair in zip(counts, info.classes, strict=True) if pair[0] < _FEW_OF_A_KIND):
                named = ", ".join(f"{count} of {name!r}" for count, name in few[:_NAMED])
                more = f", and under {_FEW_OF_A_KIND} of {len(few) - _NAMED} more" if len(few) > _NAMED else ""
                yield f"The {side} split has only a handful of some {rules.outputs}: {named}{more}. {mend}"
        if (groups := self.feed.data.groups) is not None and (count := len(set(groups[self.indices]))) < _FEW_OF_A_KIND:
            yield f"The {side} samples come from only {counted(count, 'group')}. Others may score quite differently."

    @cached_property
    def _units(self) -> list[Array]:
        """The rows of each group, or set of copies. Its samples are not independent."""
        units = np.load(self.feed.data.folder / layout.SPLIT)[1][self.indices]
        order = np.argsort(units, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(units[order])) + 1)

    @property
    def _share_labels(self) -> bool:
        labels = self.prediction.labels
        return all((labels[rows] == labels[rows[0]]).all() for rows in self._units)

    def _bootstrap(self, measure: Measure, score: float) -> tuple[float, float]:
        count, random, draws = len(self.indices), np.random.default_rng(0), []
        units = self._units
        by_unit = len(units) < count and (len(units) >= _FEW_OF_A_KIND or self._share_labels)
        for _ in range(min(_RESAMPLES, 40 + _RESAMPLED_VALUES // self.prediction.scores.size)):
            if by_unit:
                rows = np.concatenate([units[unit] for unit in random.integers(len(units), size=len(units)).tolist()])
            else:
                rows = random.integers(count, size=count)
            draws.append(measure(rows))
            self.show_life()
        # The reported loss may hold a weight penalty, which does not depend on the samples.
        low, high = np.nanpercentile(draws, [2.5, 97.5]) + (score - measure(np.arange(count)))
        return min(float(low), score), max(float(high), score)

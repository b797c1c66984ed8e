"""One trial's samples as its network gets them, and the layers that make them in the delivered model."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import keras

from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.splits import Split
from cnntune.spec.sections.preparation import Preparation
from cnntune.worker.contract import Assignment, FatalSearchError, Workspace
from cnntune.worker.training.data.feed import Feed, window_rows
from cnntune.worker.training.export.frontend import behind_preparation, spectrogram_model
from cnntune.worker.training.preparation.imitation import imitate
from cnntune.worker.training.preparation.piped_feed import PipedFeed
from cnntune.worker.training.preparation.pipeline import Pipeline
from cnntune.worker.training.preparation.sets import Windows, spectrograms
from cnntune.worker.training.sources.user_code.parameters import TrialParameters

Kept = TypeVar("Kept")

_KEPT_FEEDS, _KEPT_SPECTROGRAMS = 4, 2
NOT_IMITATED = (
    "What the pipeline does to validation samples cannot be put into a Keras model, so best.keras takes samples as the "
    "pipeline prepares them, and `cnntune predict` cannot use it. Move that step into the model's first layers."
)


@dataclass
class Prepared:
    assignment: Assignment
    """Its plan describes the prepared samples."""
    feed: Feed
    raw: Feed
    starts: tuple[int, ...] = ()
    """Of the windows, if there are any."""

    @cached_property
    def front(self) -> keras.Model | None:
        """From a packed sample to the network's input, or to what the windows are cut from."""
        if isinstance(self.feed, PipedFeed):
            return imitate(self.feed.pipeline.prepare, self.raw.data.gather(self.feed.measured_rows))
        preparation = self.assignment.plan.recipe(self.assignment.params).preparation
        return spectrogram_model(preparation.before_windows(self.raw.info)) if preparation.makes_spectrogram else None

    @property
    def is_repeatable(self) -> bool:
        """Whether a model can do to a packed sample what was done in validation."""
        return not isinstance(self.feed, PipedFeed) or self.front is not None

    def around(self, network: keras.Model) -> keras.Model:
        return behind_preparation(network, self.front, self.raw.info.shape[0], self.starts)


class Preparer:
    """Keeps the last few feeds, which trials with the same values share."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._feeds: OrderedDict[Hashable, Feed] = OrderedDict()
        self._spectrograms: OrderedDict[Hashable, PackedSet] = OrderedDict()

    def __call__(self, assignment: Assignment, raw: Feed) -> Prepared:
        recipe, starts = assignment.plan.recipe(assignment.params), list[int]()
        if recipe.pipeline:
            feed = self._piped(assignment, raw)
        elif not (preparation := recipe.preparation).is_idle:
            starts = preparation.window_starts(raw.info) if preparation.window else []
            key = raw.partition, preparation
            feed = _recalled(self._feeds, key, lambda: self._made(raw, preparation, starts), _KEPT_FEEDS)
        else:
            return Prepared(assignment, raw, raw)
        plan = assignment.plan.on_prepared(feed.info)
        feed.info = plan.info
        return Prepared(replace(assignment, plan=plan), feed, raw, tuple(starts))

    def _made(self, raw: Feed, preparation: Preparation, starts: list[int]) -> Feed:
        data, split, partition = raw.data, raw.split, raw.partition
        if preparation.makes_spectrogram:
            if raw.info.audio is None or raw.info.audio.spectrogram:
                raise FatalSearchError("training.preparation needs `dataset.audio.features: raw`.")
            # That of the search's own split, so that its folds and its refit measure the same.
            train = data.split(partition.validation, partition.test, partition.seed).train
            info = preparation.before_windows(raw.info)
            key = replace(partition, fold=None, refit=False), info.audio
            make = partial(spectrograms, data, info, train, self._workspace.show_life)
            data = _recalled(self._spectrograms, key, make, _KEPT_SPECTROGRAMS)
        if preparation.window:
            data = Windows(data, preparation.window, starts)
            split = Split(*(window_rows(side, len(starts)) for side in split))
        feed = Feed(partition, raw.device, made=(data, split))
        feed.windows = len(starts) or 1
        return feed

    def _piped(self, assignment: Assignment, raw: Feed) -> Feed:
        plan, params = assignment.plan, assignment.params
        hp = TrialParameters(params, replaced=plan.spec.model.parameters if plan.spec.model else None)
        pipeline = Pipeline(self._workspace, plan, hp)
        for key, feed in self._feeds.items():
            if not isinstance(feed, PipedFeed) or feed.partition != raw.partition:
                continue
            # Points that differ only in values which the function never asked for share its dataset, and any cache.
            if feed.pipeline.function is pipeline.function and feed.pipeline.hp.values.items() <= params.items():
                self._feeds.move_to_end(key)
                return feed
        threads = self._workspace.share.threads
        return _recalled(self._feeds, pipeline, lambda: PipedFeed(raw, pipeline, threads), _KEPT_FEEDS)


def _recalled(kept: OrderedDict[Hashable, Kept], key: Hashable, make: Callable[[], Kept], most: int) -> Kept:
    if key not in kept:
        while len(kept) >= most:
            kept.popitem(last=False)
        kept[key] = make()
    kept.move_to_end(key)
    return kept[key]

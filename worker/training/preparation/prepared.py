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

# Keeping more spares later trials the work of making them again, and takes more memory.
_KEPT_FEEDS = 4
_KEPT_SPECTROGRAMS = 2
NOT_IMITATED = (
    "What the pipeline does to validation samples cannot be put into a Keras model, so best.keras takes samples as the "
    "pipeline prepares them, and `cnntune predict` cannot use it. Move that step into the model's first layers."
)


@dataclass
class Prepared:
    """One trial's input: `raw` feeds the packed samples, and `feed` what the network gets of them."""

    assignment: Assignment
    """Its plan describes the prepared samples."""
    feed: Feed
    raw: Feed
    starts: tuple[int, ...] = ()
    """The step at which each window starts. Empty if samples are not cut into windows."""

    @cached_property
    def front(self) -> keras.Model | None:
        """A model from a packed sample to the network's input, or to what the windows are cut from.

        None if there is no such step, or if no layers can imitate the user's pipeline.
        """
        if isinstance(self.feed, PipedFeed):
            return imitate(self.feed.pipeline.prepare, self.raw.data.gather(self.feed.measured_rows))
        preparation = self.assignment.plan.recipe(self.assignment.params).preparation
        if preparation.makes_spectrogram:
            return spectrogram_model(preparation.before_windows(self.raw.info))
        return None

    @property
    def is_repeatable(self) -> bool:
        """Whether a model can do to a packed sample what was done in validation."""
        return not isinstance(self.feed, PipedFeed) or self.front is not None

    def around(self, network: keras.Model) -> keras.Model:
        """A model that prepares packed samples, and runs `network` on them."""
        return behind_preparation(network, self.front, self.raw.info.shape[0], self.starts)


class Preparer:
    """Prepares each trial's input. It keeps the last few feeds, which trials with the same values share."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._feeds: OrderedDict[Hashable, Feed] = OrderedDict()
        self._spectrograms: OrderedDict[Hashable, PackedSet] = OrderedDict()

    def __call__(self, assignment: Assignment, raw: Feed) -> Prepared:
        recipe = assignment.plan.recipe(assignment.params)
        preparation = recipe.preparation
        starts: list[int] = []
        if recipe.pipeline:
            feed = self._piped_feed(assignment, raw)
        elif preparation.is_idle:
            return Prepared(assignment, raw, raw)
        else:
            if preparation.window:
                starts = preparation.window_starts(raw.info)
            key = raw.partition, preparation
            feed = _cached(self._feeds, key, lambda: self._derived_feed(raw, preparation, starts), _KEPT_FEEDS)
        plan = assignment.plan.on_prepared(feed.info)
        feed.info = plan.info
        return Prepared(replace(assignment, plan=plan), feed, raw, tuple(starts))

    def _derived_feed(self, raw: Feed, preparation: Preparation, starts: list[int]) -> Feed:
        """A feed of spectrograms, of windows, or of windows of spectrograms."""
        data, split, partition = raw.data, raw.split, raw.partition
        if preparation.makes_spectrogram:
            if raw.info.audio is None or raw.info.audio.spectrogram:
                raise FatalSearchError("training.preparation needs `dataset.audio.features: raw`.")
            # These come from the search's own split, so that every fold and the refit get the same statistics.
            train = data.split(partition.validation, partition.test, partition.seed).train
            info = preparation.before_windows(raw.info)
            key = replace(partition, fold=None, refit=False), info.audio
            make = partial(spectrograms, data, info, train, self._workspace.show_life)
            data = _cached(self._spectrograms, key, make, _KEPT_SPECTROGRAMS)
        if preparation.window:
            data = Windows(data, preparation.window, starts)
            split = Split(*(window_rows(side, len(starts)) for side in split))
        feed = Feed(partition, raw.device, made=(data, split))
        feed.windows = len(starts) or 1
        return feed

    def _piped_feed(self, assignment: Assignment, raw: Feed) -> Feed:
        plan, params = assignment.plan, assignment.params
        pipeline = Pipeline(self._workspace, plan, TrialParameters.at(plan, params))
        for key, feed in self._feeds.items():
            if not isinstance(feed, PipedFeed) or feed.partition != raw.partition:
                continue
            # Points that differ only in values which the function never asked for share its dataset, and any cache.
            if feed.pipeline.function is pipeline.function and feed.pipeline.hp.values.items() <= params.items():
                self._feeds.move_to_end(key)
                return feed
        threads = self._workspace.share.threads
        return _cached(self._feeds, pipeline, lambda: PipedFeed(raw, pipeline, threads), _KEPT_FEEDS)


def _cached(kept: OrderedDict[Hashable, Kept], key: Hashable, make: Callable[[], Kept], most: int) -> Kept:
    """The value under `key`, made if it is missing. The least recently used ones make room for it."""
    if key not in kept:
        while len(kept) >= most:
            kept.popitem(last=False)
        kept[key] = make()
    kept.move_to_end(key)
    return kept[key]

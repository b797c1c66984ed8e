"""Reviews a search's data with its winner: doubtful labels, a learning curve, and a comparison with an older model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from cnntune.dataset.grouping.continuing import earlier_places
from cnntune.dataset.packed.handover import Handover, places_in
from cnntune.dataset.packed.sample_record import SampleRecord
from cnntune.runtime.hardware import usable_cores
from cnntune.runtime.model_file import read_card
from cnntune.spec.wire.reports import Comparison, LearningCurve, Suspect
from cnntune.worker.contract import Arrays, Workspace
from cnntune.worker.training.backbones.model import FeatureExtractor, pretrained_at
from cnntune.worker.training.backbones.shares import rows_to_learn_from
from cnntune.worker.training.backbones.solving import Read
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.engines.predictor import first_batch_size
from cnntune.worker.training.evaluation import scores_of
from cnntune.worker.training.export.integers.refitting import features_for, output_layer
from cnntune.worker.training.judging import units_of
from cnntune.worker.training.lone_samples import at_least_two
from cnntune.worker.training.preparation.prepared import Prepared
from cnntune.worker.training.review.comparing import Answers, compare
from cnntune.worker.training.review.learning_curve import learning_curve
from cnntune.worker.training.review.suspects import ranked_suspects, unseen_scores
from cnntune.worker.training.review.vocabulary import translated
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.tasks import task_for
from cnntune.worker.training.tasks.base import Array

_LARGEST_BATCH = 64


class HeadInput(NamedTuple):
    """What a model's last layer gets for each sample."""

    read: Read
    widths: list[int]
    """How many of the features each backbone gives."""
    train: Array
    """The training samples to use. Of a pretrained model, those are the share whose features are cached."""


@contextmanager
def backbone_features(prepared: Prepared, weights: Arrays | None, workspace: Workspace) -> Iterator[HeadInput]:
    """The head's input in a pretrained model. `weights` are those of any tuned blocks."""
    assignment = prepared.assignment
    model = pretrained_at(assignment.plan, assignment.params)
    assert model is not None
    # The search is over, so the other workers' cores are free.
    extractor = FeatureExtractor(assignment.plan, assignment.params, prepared.feed, workspace, usable_cores(), weights)
    with extractor.opened():
        train = np.sort(rows_to_learn_from(prepared.feed, model.head.share))
        yield HeadInput(lambda rows: extractor.read(rows, workspace.show_life), extractor.widths, train)


def network_features(network: Network, prepared: Prepared, show_life: Callable[[], None]) -> HeadInput | None:
    """The last layer's input in any other model. None if it does not end in one dense layer."""
    feed = prepared.feed
    layer = output_layer(network.model, feed.info.outputs)
    if layer is None or not network.takes_samples:
        return None
    forward = tf.function(features_for(layer, network), reduce_retracing=True)
    batch_size = min(first_batch_size(network, feed.device), _LARGEST_BATCH)

    def read(rows: Array) -> Array:
        parts = []
        for batch in feed.samples(feed.rows_of(rows), batch_size):
            parts.append(at_least_two(forward, batch).numpy())
            show_life()
        by_window = np.concatenate(parts).reshape(len(rows), -1, parts[0].shape[1])
        return np.asarray(by_window.mean(axis=1), np.float32)

    return HeadInput(read, [layer.kernel.shape[0]], prepared.raw.split.train)


def suspects_of(features: HeadInput, feed: Feed) -> tuple[Suspect, ...]:
    """The samples whose labels are most in doubt, on every side.

    No test label is learned from, so correcting the other labels cannot leak the test side into training.
    """
    split = feed.split
    known = np.union1d(features.train, split.validation)
    scores = unseen_scores(features.read, features.widths, known, split.test, feed.labels(known), feed.task)
    return ranked_suspects(np.concatenate([known, split.test]), scores, feed, split.sides(len(feed.data.y)))


def curve_of(features: HeadInput, feed: Feed, objective: str) -> LearningCurve | None:
    return learning_curve(features.read, features.widths, features.train, feed, objective)


def against_earlier(keras_file: Path, handover: Path, feed: Feed) -> Comparison | None:
    """Compares the winner with the earlier search's model, on the samples that both were scored on.

    It goes by the present labels and by stored outputs, so neither model is run. None if they share no sample.
    """
    earlier = Handover.read(handover)
    record = SampleRecord.read(keras_file)
    card = read_card(keras_file)
    if record is None or not len(record.scored_rows) or not len(earlier.test_rows):
        return None
    rows = record.scored_rows
    earlier_info = earlier.summary.data
    sources = [feed.data.source(row) or "" for row in rows.tolist()]
    places = places_in(earlier.test_rows, earlier_places(earlier, feed.data.digests[rows], sources))
    in_its_terms = translated(feed.data.y[rows], feed.info, earlier_info)
    shared = np.flatnonzero((places >= 0) & in_its_terms.is_known)
    if not len(shared):
        return None
    task = feed.task.with_thresholds(card.thresholds)
    earlier_task = task_for(earlier_info)
    own = Answers(task, scores_of(record.outputs, task), feed.labels(rows)).at(shared)
    other = Answers(
        earlier_task.with_thresholds(earlier.summary.thresholds),
        scores_of(earlier.test_outputs[places[shared]], earlier_task),
        earlier_task.labels(in_its_terms.y[shared]),
    )
    units = units_of(feed.data)[rows[shared]]
    return compare(own, other, task.known_metric(card.objective), [sources[place] for place in shared], units)

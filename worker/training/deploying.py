"""Makes the file that `search.deploy` asks for, and scores that very file in its own runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from cnntune.runtime.model_file import read_card
from cnntune.spec.footprint import Footprint
from cnntune.spec.plan import SearchPlan
from cnntune.spec.wire.reports import Evaluation
from cnntune.spec.wire.shipping import format_of
from cnntune.worker.contract import Assignment, Workspace
from cnntune.worker.training import evaluation
from cnntune.worker.training.backbones.solving import blocks
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.export.carded import ConvertedModel
from cnntune.worker.training.export.converting import convert, run_each
from cnntune.worker.training.export.formats import module_for
from cnntune.worker.training.export.integers.quantising import samples_wanted
from cnntune.worker.training.export.predicting import DeliveredModel, keras_runner
from cnntune.worker.training.export.probes import probe_samples
from cnntune.worker.training.tasks.base import Array

_TIMED_SAMPLES = 32
"""How many single predictions a file's latency is measured on."""


def write_file(plan: SearchPlan, keras_file: Path, out: Path, feed: Feed, workspace: Workspace) -> Footprint:
    """Converts `keras_file` to `out`, and returns its size and latency. For the format `keras`, both are one path."""
    # The limits are for a CPU's time. And beside a GPU's coarser products, a correct file could fail its comparison.
    with tf.device("/CPU:0"):
        return _write_file(plan, DeliveredModel(keras_file, list(workspace.code.values())), out, feed)


def _write_file(plan: SearchPlan, model: DeliveredModel, out: Path, feed: Feed) -> Footprint:
    deploy = plan.spec.search.deploy
    assert deploy is not None
    rows = np.random.default_rng(0).permutation(feed.split.train)
    if _holds_inputs(feed):
        samples = _inputs(feed, np.resize(rows, _TIMED_SAMPLES)).astype(np.float32)
    else:
        samples = probe_samples(feed.info, _TIMED_SAMPLES)
    if deploy.format == "keras":
        _, seconds = run_each(keras_runner(model.keras), samples)
        return Footprint(out.stat().st_size / 1e6, 1000 * seconds)
    calibration = None
    if deploy.integer:
        calibration = _inputs(feed, rows[: samples_wanted(model.card)])
    conversion = convert(model, out, samples=samples, calibration=calibration)
    return Footprint(conversion.bytes / 1e6, conversion.milliseconds)


def file_scores(file: Path, feed: Feed, rows: Array, workspace: Workspace) -> Array:
    """A converted file's scores for the samples at `rows`."""
    model = ConvertedModel(file)
    outputs = []
    for batch in blocks(rows, model.batch_size):
        outputs.append(model.outputs(_inputs(feed, batch)))
        workspace.show_life()
    return evaluation.scores_of(np.concatenate(outputs), feed.task)


def evaluate_file(
    file: Path, members: Sequence[Assignment], thresholds: Mapping[str, float], feed: Feed, workspace: Workspace
) -> Evaluation | None:
    """Evaluates a converted file. First any thresholds are chosen anew on its own answers, and put into its card.

    None where the samples cannot be given to the file, or none is left that it has not learned from.
    """
    plan = members[0].plan
    rule = plan.spec.search.threshold_rule
    # The models of several folds have learned from each other's validation samples, so their thresholds stay.
    if rule and _holds_inputs(feed) and not plan.spec.dataset.folds:
        scores = file_scores(file, feed, feed.split.validation, workspace)
        thresholds = feed.task.choose_thresholds(scores, feed.labels(feed.split.validation), rule)
    card = read_card(file)
    if card.thresholds != thresholds:
        module_for(format_of(file)).replace_card(file, card.model_copy(update={"thresholds": thresholds}))
    rows = evaluation.unseen_rows(members, feed)
    if not (_holds_inputs(feed) and len(rows)):
        return None
    scores = file_scores(file, feed, rows, workspace)
    return evaluation.evaluate_scores(scores, rows, plan.objective, thresholds, feed, workspace.show_life)


def _inputs(feed: Feed, rows: Array) -> Array:
    """The samples as a delivered model takes them. It takes a waveform without the packed axis for its one channel."""
    return feed.data.gather(rows).reshape(len(rows), *feed.info.input_shape)


def _holds_inputs(feed: Feed) -> bool:
    """Whether the packed set holds what a delivered model takes. A set of spectrograms lacks the waveforms."""
    return feed.info.audio is None or feed.info.audio.spectrogram is None

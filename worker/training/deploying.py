"""Makes the file that `search.deploy` asks for, and scores that very file in its own runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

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


def write_file(plan: SearchPlan, keras_file: Path, out: Path, feed: Feed, workspace: Workspace) -> Footprint:
    """Returns what was measured of it. For the format `keras`, the two paths are one."""
    deploy = plan.spec.search.deploy
    assert deploy is not None
    model = DeliveredModel(keras_file, list(workspace.code.values()))
    rows = np.random.default_rng(0).permutation(feed.split.train)
    if _holds_inputs(feed):
        samples = _inputs(feed, np.resize(rows, _TIMED_SAMPLES)).astype(np.float32)
    else:
        samples = probe_samples(feed.info, _TIMED_SAMPLES)
    if deploy.format == "keras":
        return Footprint(keras_file.stat().st_size / 1e6, 1000 * run_each(keras_runner(model.keras), samples)[1])
    calibration = _inputs(feed, rows[: samples_wanted(model.card)]) if deploy.integer else None
    conversion = convert(model, out, samples=samples, calibration=calibration)
    return Footprint(conversion.bytes / 1e6, conversion.milliseconds)


def file_scores(file: Path, feed: Feed, rows: Array, workspace: Workspace) -> Array:
    model, outputs = ConvertedModel(file), []
    for batch in blocks(rows, model.batch_size):
        outputs.append(model.outputs(_inputs(feed, batch)))
        workspace.show_life()
    return evaluation.scores_of(np.concatenate(outputs), feed.task)


def evaluate_file(
    file: Path, members: Sequence[Assignment], thresholds: Mapping[str, float], feed: Feed, workspace: Workspace
) -> Evaluation | None:
    """Chooses any threshold anew, on the file's own answers, and puts it into the file's card.

    None where the samples cannot be given to the file, or none is left that it has not learned from.
    """
    plan, rows = members[0].plan, evaluation.unseen_rows(members, feed)
    # The models of several folds have learned from each other's validation samples, so their thresholds stay.
    if (rule := plan.spec.search.threshold_rule) and _holds_inputs(feed) and not plan.spec.dataset.folds:
        scores = file_scores(file, feed, feed.split.validation, workspace)
        thresholds = feed.task.choose_thresholds(scores, feed.labels(feed.split.validation), rule)
    if (card := read_card(file)).thresholds != thresholds:
        module_for(format_of(file)).replace_card(file, card.model_copy(update={"thresholds": thresholds}))
    if not (_holds_inputs(feed) and len(rows)):
        return None
    scores = file_scores(file, feed, rows, workspace)
    return evaluation.evaluate_scores(scores, rows, plan.objective, thresholds, feed, workspace.show_life)


def _inputs(feed: Feed, rows: Array) -> Array:
    """A waveform is packed with an axis for its one channel, which a delivered model does not take."""
    return feed.data.gather(rows).reshape(len(rows), *feed.info.input_shape)


def _holds_inputs(feed: Feed) -> bool:
    """A set of packed spectrograms lacks the waveforms that a delivered model takes."""
    return feed.info.audio is None or feed.info.audio.spectrogram is None

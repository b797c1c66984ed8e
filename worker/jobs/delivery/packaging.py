"""Writes trained models as one Keras file with its card."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cnntune.models.tables import TrialRow
from cnntune.runtime import weights
from cnntune.runtime.model_file import add_card
from cnntune.spec.wire.model_card import ModelCard
from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Trained
from cnntune.worker.jobs.delivery.composition import Composer


def write_keras_file(
    composer: Composer,
    trial: TrialRow,
    models: Sequence[Trained],
    path: Path,
    thresholds: Mapping[str, float],
    *,
    evaluate: bool = False,
) -> Evaluation | None:
    """Writes the mean of the `models` to `path`. With `evaluate`, returns its evaluation."""
    context = composer.context
    plan = composer.plan
    first, *others = models
    backbones = dict.fromkeys(
        name for model in models for name in plan.source.pretrained_weights(model.assignment.params)
    )
    card = ModelCard(
        search_id=trial.search_id,
        trial=trial.number,
        data=plan.info.model_copy(update={"skipped": ()}),
        backbones=tuple(weights.credit_of(name, context.store) for name in backbones),
        thresholds=dict(thresholds),
        objective=plan.objective,
    )
    evaluation = context.trainer.export(
        first.assignment, first.weights, path, evaluate=evaluate, others=others, thresholds=thresholds
    )
    context.link.show_life()
    add_card(path, card)
    return evaluation

"""Adds to a delivered model's evaluation what a user needs to improve on it."""

import logging
from pathlib import Path

from cnntune.models.queries import changed_trials
from cnntune.models.tables import TrialRow
from cnntune.spec.backbones.source import Backbones
from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Trained
from cnntune.worker.jobs.context import UnwantedError
from cnntune.worker.jobs.delivery.composition import Composer
from cnntune.worker.jobs.failures import describe, is_about_one_trial

log = logging.getLogger(__name__)


def with_next_steps(composer: Composer, winner: Trained, keras_file: Path, evaluation: Evaluation) -> Evaluation:
    """Adds the trainer's review: doubtful labels, a learning curve and a comparison with an earlier model.

    A review that fails becomes a warning, so that the model is still delivered.
    """
    context = composer.context
    frozen = None
    if solved := _best_solved_trial(composer):
        frozen = context.assignment(composer.search, composer.plan, solved)
    try:
        return evaluation.model_copy(update=vars(context.trainer.review(winner, frozen, keras_file)))
    except Exception as error:
        if isinstance(error, UnwantedError | OSError) or not is_about_one_trial(error):
            raise
        log.exception("The labels could not be reviewed.")
        warning = f"The labels could not be reviewed. {describe(error)}"
        return evaluation.model_copy(update={"warnings": (*evaluation.warnings, warning)})


def _best_solved_trial(composer: Composer) -> TrialRow | None:
    """The best trial whose head was solved on a frozen backbone, if the search has one."""
    source = composer.plan.source
    if not isinstance(source, Backbones) or composer.plan.spec.has_pipeline:
        return None
    with composer.context.database.read() as session:
        scored = [trial for trial in changed_trials(session, composer.search.id) if trial.score is not None]
    solved = []
    for trial in scored:
        model = source.model(trial.params)
        if model and model.is_solved:
            solved.append(trial)
    best_of = max if composer.search.maximize else min
    return best_of(solved, key=lambda trial: trial.score or 0.0, default=None)

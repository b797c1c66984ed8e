"""Trains a trial's point again, on training and validation data, for as many epochs as gave its score."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from cnntune.models import chores
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.runtime.store import search_folder
from cnntune.spec.plan import SearchPlan
from cnntune.spec.wire.reports import Profile
from cnntune.worker.contract import Arrays, EpochReport, Trained
from cnntune.worker.jobs import checkpoints
from cnntune.worker.jobs.context import JobContext

_SAFETY_FACTOR = 1.1
"""A refit's time is overestimated a little, since running over the budget is worse than ending early."""
_MOST_RESERVED_SHARE = 0.3
"""The share of the time budget that an ensemble's refits may take. The winner's own refit may take more."""


def seconds_to_refit(plan: SearchPlan, profile: Profile) -> float:
    """Estimates how long a refit takes for as many epochs as the profiled trial has had."""
    parts = ["compute", "validation"]
    # A backbone waits for its features, which are cached and not computed again.
    if profile.engine != "backbone":
        parts.append("input_wait")
    seconds_of_all_fits = sum(profile.seconds.get(part, 0.0) for part in parts)
    return _SAFETY_FACTOR * seconds_of_all_fits / plan.spec.fit_count / _training_share(plan)


def _training_share(plan: SearchPlan) -> float:
    """The share of a refit's samples that one of the trial's own fits has trained on."""
    dataset = plan.spec.dataset
    if dataset.folds:
        return 1 - 1 / plan.spec.fold_count
    return 1 - dataset.validation / (1 - dataset.test)


def seconds_to_reserve(plan: SearchPlan, profile: Profile) -> float:
    """How much of the time budget to keep for refits, should the profiled trial win."""
    options = plan.spec.search
    if not options.refits or options.refit == "auto":
        return 0.0
    for_winner = seconds_to_refit(plan, profile)
    for_ensemble = for_winner * (options.ensemble or 1)
    most = _MOST_RESERVED_SHARE * 60 * (options.max_minutes or 0)
    return max(for_winner, min(for_ensemble, most))


def refit_key(search_id: str, number: int, epoch: int | None) -> str:
    return f"{search_folder(search_id)}/trial{number}-epoch{epoch}-refit.npz"


def refitted(context: JobContext, search: SearchRow, plan: SearchPlan, trial: TrialRow) -> Trained:
    """The trial's refitted model: from the store, or else trained now.

    The weights are stored, so that a lost export is made again of the very model that was scored.
    """
    original = context.assignment(search, plan, trial)
    profile = None
    if original.profile:
        profile = original.profile.model_copy(update={"seconds": {}})
    assignment = replace(
        original, trial_id=f"{original.trial_id}-refit", profile=profile, refit=True, curve=trial.curve
    )
    key = refit_key(search.id, trial.number, trial.best_epoch)
    with suppress(checkpoints.UnreadableCheckpointError):
        return Trained(assignment, checkpoints.load(context.store, key))
    monitor = _UntilEpoch(context, trial.best_epoch or 1, keeps_each=not trial.resumable)
    started = time.monotonic()
    context.trainer.train(assignment, None, monitor)
    context.check_in()
    assert monitor.weights is not None
    checkpoints.save(context.store, key, monitor.weights)
    chores.count_refit(context.database, search.id, time.monotonic() - started)
    return Trained(assignment, monitor.weights)


@dataclass
class _UntilEpoch:
    """The monitor of a refit. It ends training after `epoch`, and keeps the weights of that epoch."""

    context: JobContext
    epoch: int
    keeps_each: bool
    """Keeps every epoch's weights in turn, since a user's own `fit` may end sooner than it did before."""
    weights: Arrays | None = None

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        self.context.link.show_life()
        return not self.context.link.stop_requested

    def on_epoch(self, report: EpochReport) -> bool:
        if self.keeps_each or report.epoch >= self.epoch:
            self.weights = report.weights()
        return report.epoch < self.epoch and self.on_steps(0, 1, 0.0)

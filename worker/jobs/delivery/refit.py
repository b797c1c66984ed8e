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

_SAFETY = 1.1
_MOST_FOR_OTHERS = 0.3
"""Of the time budget: more is kept only where the winner's own refit needs it."""


def seconds_to_refit(plan: SearchPlan, profile: Profile) -> float:
    """For all of the trial's epochs so far. A backbone's input is its features, which are not computed again."""
    parts = ("compute", "validation") if profile.engine == "backbone" else ("compute", "validation", "input_wait")
    data, folds = plan.spec.dataset, plan.spec.fold_count
    trained_on = 1 - 1 / folds if data.folds else 1 - data.validation / (1 - data.test)
    return _SAFETY * sum(profile.seconds.get(part, 0.0) for part in parts) / plan.spec.fit_count / trained_on


def seconds_to_reserve(plan: SearchPlan, profile: Profile) -> float:
    options = plan.spec.search
    if not options.refits or options.refit == "auto":
        return 0.0
    one = seconds_to_refit(plan, profile)
    return max(one, min(one * (options.ensemble or 1), _MOST_FOR_OTHERS * 60 * (options.max_minutes or 0)))


def refit_key(search_id: str, number: int, epoch: int | None) -> str:
    return f"{search_folder(search_id)}/trial{number}-epoch{epoch}-refit.npz"


def refitted(context: JobContext, search: SearchRow, plan: SearchPlan, trial: TrialRow) -> Trained:
    """The weights are stored, so that a lost export is made again of the very model that was scored."""
    whole = context.assignment(search, plan, trial)
    profile = whole.profile and whole.profile.model_copy(update={"seconds": {}})
    assignment = replace(whole, trial_id=f"{whole.trial_id}-refit", profile=profile, refit=True, curve=trial.curve)
    key = refit_key(search.id, trial.number, trial.best_epoch)
    with suppress(checkpoints.UnreadableCheckpointError):
        return Trained(assignment, checkpoints.load(context.store, key))
    monitor, started = _UntilEpoch(context, trial.best_epoch or 1, keeps_each=not trial.resumable), time.monotonic()
    context.trainer.train(assignment, None, monitor)
    context.check_in()
    assert monitor.weights is not None
    checkpoints.save(context.store, key, monitor.weights)
    chores.count_refit(context.database, search.id, time.monotonic() - started)
    return Trained(assignment, monitor.weights)


@dataclass
class _UntilEpoch:
    context: JobContext
    epoch: int
    keeps_each: bool
    """A user's own `fit` may end sooner than it did before."""
    weights: Arrays | None = None

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        self.context.link.show_life()
        return not self.context.link.stop_requested

    def on_epoch(self, report: EpochReport) -> bool:
        if self.keeps_each or report.epoch >= self.epoch:
            self.weights = report.weights()
        return report.epoch < self.epoch and self.on_steps(0, 1, 0.0)

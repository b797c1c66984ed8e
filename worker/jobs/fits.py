"""Makes one trial of several fits. A fit is the model of one fold and one repeat.

The fits take turns to train one epoch each, and their mean is reported as the trial's epoch. So a score is the mean at
one common epoch, and a policy can pause or drop all of a point's fits after any epoch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

import numpy as np

from cnntune.spec.objectives import is_better, spread_of
from cnntune.spec.wire.reports import Profile
from cnntune.worker.contract import Arrays, Assignment, EpochReport, Monitor, Trained, Trainer

_CURVE = "mean_curve"
"""The name in a checkpoint of the fits' mean objective after each epoch."""
_SEED_STEP = 1_000_003
"""Between the seeds of two repeats. It is large, so that searches with neighbouring seeds share no repeat."""


def assignments(trial: Assignment) -> list[Assignment]:
    """An assignment for each of the trial's fits. The folds of the first repeat come first."""
    spec = trial.plan.spec
    if spec.fit_count == 1:
        return [trial]
    folds: Sequence[int | None] = [None]
    if spec.dataset.folds:
        folds = range(spec.fold_count)
    return [
        replace(trial, trial_id=f"{trial.trial_id}-{repeat}-{fold}", seed=trial.seed + _SEED_STEP * repeat, fold=fold)
        for repeat in range(spec.search.repeats)
        for fold in folds
    ]


def trained(trial: Assignment, weights: Arrays) -> list[Trained]:
    """Splits a trial's stored weights into a model for each fold. Only the first repeat's weights are stored."""
    if trial.plan.spec.fit_count == 1:
        return [Trained(trial, weights)]
    kept = assignments(trial)[: trial.plan.spec.fold_count]
    return [Trained(each, _part(weights, index)) for index, each in enumerate(kept)]


def train(trainer: Trainer, trial: Assignment, state: Arrays | None, monitor: Monitor, *, resumable: bool) -> bool:
    """Trains all of the trial's fits, with the contract of `Trainer.train`.

    Fits that cannot be resumed run whole, one after the other, and all their epochs are reported at the end.
    """
    fits = assignments(trial)
    if len(fits) == 1:
        return trainer.train(trial, state, monitor)
    curve: list[float] = []
    states: list[Arrays | None] = [None] * len(fits)
    if state:
        curve = state[_CURVE].tolist()
    if state and resumable:
        states = [_part(state, index) for index in range(len(fits))]
    profile = trial.profile
    while True:
        turns = []
        for index, fit in enumerate(fits):
            turn = _Turn(monitor, fit, index, len(fits), runs_whole=not resumable, profile=profile)
            # Plateaus and early stopping follow the mean curve, so that all fits take the same decisions.
            shared_curve = list(curve) if resumable else []
            has_ended = trainer.train(replace(fit, profile=profile, curve=shared_curve), states[index], turn)
            if turn.is_interrupted:
                return False
            if not turn.metrics:
                # With no new epoch, the mean curve has met the rule for stopping early.
                return has_ended
            turns.append(turn)
            states[index] = turn.state
            profile = turn.profile
        if not resumable:
            for place in range(len(curve), max(len(turn.metrics) for turn in turns)):
                monitor.on_epoch(_mean_epoch(turns, place, curve))
            return True
        is_wanted = monitor.on_epoch(_mean_epoch(turns, 0, curve))
        is_complete = len(curve) >= trial.plan.recipe(trial.params).epochs
        if not is_wanted or is_complete:
            return is_complete


@dataclass
class _Turn:
    """The monitor of one fit's turn: one epoch or, with `runs_whole`, all. It keeps the best epoch's weights."""

    monitor: Monitor
    fit: Assignment
    index: int
    fit_count: int
    runs_whole: bool
    profile: Profile | None
    metrics: list[dict[str, float]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    state: Arrays = field(default_factory=dict)
    weights: Arrays = field(default_factory=dict)
    is_interrupted: bool = False
    _score: float | None = None

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        is_wanted = self.monitor.on_steps(self.index * steps + step, self.fit_count * steps, samples_per_second)
        if not is_wanted:
            self.is_interrupted = True
        return is_wanted

    def on_epoch(self, report: EpochReport) -> bool:
        plan = self.fit.plan
        self.metrics.append(report.metrics)
        self.seconds.append(report.seconds)
        self.profile = report.profile
        if not self.runs_whole:
            self.state = report.state()
        score = report.metrics[plan.objective]
        is_first_repeat = self.index < plan.spec.fold_count
        if is_first_repeat and is_better(score, self._score, maximize=plan.maximize):
            self._score = score
            self.weights = report.weights()
        return self.runs_whole


def _mean_epoch(turns: Sequence[_Turn], place: int, curve: list[float]) -> EpochReport:
    """One report for the turns' epoch at `place`, from 0. Its objective is also appended to `curve`.

    A fit that ended earlier counts with its last metrics.
    """
    objective = turns[0].fit.plan.objective
    profile = turns[-1].profile
    assert profile is not None
    by_fit = [turn.metrics[min(place, len(turn.metrics) - 1)] for turn in turns]
    shared_names = [name for name in by_fit[0] if all(name in own for own in by_fit)]
    metrics = {name: fmean(own[name] for own in by_fit) for name in shared_names}
    metrics[spread_of(objective)] = stdev(own[objective] for own in by_fit)
    curve.append(metrics[objective])
    return EpochReport(
        epoch=len(curve),
        seconds=sum(turn.seconds[place] for turn in turns if place < len(turn.seconds)),
        metrics=metrics,
        # The profile's seconds are those of all fits together.
        profile=profile.model_copy(update={"samples_per_second": profile.samples_per_second * len(turns)}),
        state=lambda: _joined([turn.state for turn in turns]) | {_CURVE: np.array(curve)},
        weights=lambda: _joined([turn.weights for turn in turns]),
    )


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {f"fit{index}.{name}": array for index, part in enumerate(parts) for name, array in part.items()}


def _part(joined: Arrays, index: int) -> Arrays:
    """One fit's arrays out of those that `_joined` has put together."""
    prefix = f"fit{index}."
    return {name.removeprefix(prefix): array for name, array in joined.items() if name.startswith(prefix)}

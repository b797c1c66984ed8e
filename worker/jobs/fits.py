"""A trial's fits: a model for each fold and repeat. They take each epoch in turn, and report it as one.

So a score is the mean at one common epoch, and a policy can pause or drop all of a point's folds after any epoch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

import numpy as np

from cnntune.spec.objectives import is_better, spread_of
from cnntune.spec.wire.reports import Profile
from cnntune.worker.contract import Arrays, Assignment, EpochReport, Monitor, Trained, Trainer

_CURVE = "mean_curve"
_SEED_STEP = 1_000_003


def assignments(trial: Assignment) -> list[Assignment]:
    """The folds of the first repeat come first."""
    spec = trial.plan.spec
    if spec.fit_count == 1:
        return [trial]
    folds = range(spec.fold_count) if spec.dataset.folds else [None]
    return [
        replace(trial, trial_id=f"{trial.trial_id}-{repeat}-{fold}", seed=trial.seed + _SEED_STEP * repeat, fold=fold)
        for repeat in range(spec.search.repeats)
        for fold in folds
    ]


def trained(trial: Assignment, weights: Arrays) -> list[Trained]:
    """From a trial's stored weights, which are those of its first repeat."""
    if trial.plan.spec.fit_count == 1:
        return [Trained(trial, weights)]
    kept = assignments(trial)[: trial.plan.spec.fold_count]
    return [Trained(each, _part(weights, index)) for index, each in enumerate(kept)]


def train(trainer: Trainer, trial: Assignment, state: Arrays | None, monitor: Monitor, *, resumable: bool) -> bool:
    """As `Trainer.train`. Fits that cannot be resumed run whole, one after the other, and report at the end."""
    each = assignments(trial)
    if len(each) == 1:
        return trainer.train(trial, state, monitor)
    curve: list[float] = state[_CURVE].tolist() if state else []
    states = [_part(state, index) if state and resumable else None for index in range(len(each))]
    profile = trial.profile
    while True:
        turns = []
        for index, fit in enumerate(each):
            turn = _Turn(monitor, fit, (index, len(each)), whole=not resumable, profile=profile)
            ended = trainer.train(replace(fit, profile=profile, curve=curve * resumable), states[index], turn)
            if turn.is_interrupted or not turn.metrics:
                # With no new epoch, the mean curve has met the rule for stopping early.
                return ended and not turn.is_interrupted
            turns.append(turn)
            states[index], profile = turn.state, turn.profile
        if resumable:
            is_wanted = monitor.on_epoch(_as_one(turns, 0, curve))
            is_complete = len(curve) >= trial.plan.recipe(trial.params).epochs
            if not is_wanted or is_complete:
                return is_complete
        else:
            for place in range(len(curve), max(len(turn.metrics) for turn in turns)):
                monitor.on_epoch(_as_one(turns, place, curve))
            return True


@dataclass
class _Turn:
    """The monitor of one fit, for one epoch or, if `whole`, for all. It keeps the weights of the best of them."""

    monitor: Monitor
    fit: Assignment
    place: tuple[int, int]
    whole: bool
    profile: Profile | None
    metrics: list[dict[str, float]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    state: Arrays = field(default_factory=dict)
    weights: Arrays = field(default_factory=dict)
    is_interrupted: bool = False
    _score: float | None = None

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        index, count = self.place
        is_wanted = self.monitor.on_steps(index * steps + step, count * steps, samples_per_second)
        self.is_interrupted |= not is_wanted
        return is_wanted

    def on_epoch(self, report: EpochReport) -> bool:
        plan = self.fit.plan
        self.metrics.append(report.metrics)
        self.seconds.append(report.seconds)
        self.state, self.profile = {} if self.whole else report.state(), report.profile
        is_kept = self.place[0] < plan.spec.fold_count
        if is_kept and is_better(report.metrics[plan.objective], self._score, maximize=plan.maximize):
            self._score, self.weights = report.metrics[plan.objective], report.weights()
        return self.whole


def _as_one(turns: Sequence[_Turn], place: int, curve: list[float]) -> EpochReport:
    """Adds the epoch to `curve`. A fit that ended earlier counts with its last metrics."""
    objective, profile = turns[0].fit.plan.objective, turns[-1].profile
    assert profile is not None
    each = [turn.metrics[: place + 1][-1] for turn in turns]
    metrics = {name: fmean(own[name] for own in each) for name in each[0] if all(name in own for own in each)}
    metrics[spread_of(objective)] = stdev(own[objective] for own in each)
    curve.append(metrics[objective])
    return EpochReport(
        epoch=len(curve),
        seconds=sum(sum(turn.seconds[place : place + 1]) for turn in turns),
        metrics=metrics,
        # The profile's seconds are those of all fits together.
        profile=profile.model_copy(update={"samples_per_second": profile.samples_per_second * len(turns)}),
        state=lambda: _joined([turn.state for turn in turns]) | {_CURVE: np.array(curve)},
        weights=lambda: _joined([turn.weights for turn in turns]),
    )


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {f"fit{index}.{name}": array for index, part in enumerate(parts) for name, array in part.items()}


def _part(joined: Arrays, index: int) -> Arrays:
    prefix = f"fit{index}."
    return {name.removeprefix(prefix): array for name, array in joined.items() if name.startswith(prefix)}

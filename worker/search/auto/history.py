"""The trials that `auto` learns from at one decision, as arrays."""

import numpy as np

from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.encoding import PointEncoder
from cnntune.worker.search.policy import Problem, Situation, TrialSnapshot
from cnntune.worker.search.trials import merit


class History:
    """The search's own trials, followed by those of an earlier search. A trial is known by its index in `trials`."""

    def __init__(self, problem: Problem, encoder: PointEncoder, situation: Situation, rows: np.ndarray) -> None:
        self.trials = [*situation.trials, *situation.earlier]
        self.own_count = len(situation.trials)
        self.paused = [index for index, trial in enumerate(situation.trials) if trial.state is TrialState.PAUSED]
        self.pending = [index for index, trial in enumerate(situation.trials) if trial.state.pending]
        self.rows = rows
        """Each trial's encoded point."""
        self.lengths = encoder.lengths(rows)
        """Each trial's full length."""
        self.sign = problem.sign
        # Under a trial budget there are no glances: each trial that the user counts should get a score.
        may_glance = encoder.resumable and situation.trials_left is None
        self.lowest_fidelity = 1.0
        """The shortest training that a new point can get, in epochs. Below 1 it is a glance."""
        if may_glance and problem.glance:
            self.lowest_fidelity = problem.glance.fidelity
        self.merits = np.array([_merit(problem, trial, counts_glance=may_glance) for trial in self.trials])

    def leader(self) -> int:
        """The index of the search's own best trial."""
        return int(self.merits[: self.own_count].argmax())


def _merit(problem: Problem, trial: TrialSnapshot, *, counts_glance: bool) -> float:
    """The trial's merit or, until it has an epoch, that of its glance."""
    if counts_glance and trial.glance and not trial.curve and not trial.state.broken:
        return problem.sign * trial.glance.score
    return merit(problem, trial)

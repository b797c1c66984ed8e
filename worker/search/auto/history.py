"""The trials that `auto` learns from at one decision, as arrays."""

import numpy as np

from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.encoding import PointEncoder
from cnntune.worker.search.policy import Problem, Situation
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
        self.merits = np.array([merit(problem, trial) for trial in self.trials])

    def leader(self) -> int:
        """The index of the search's own best trial."""
        return int(self.merits[: self.own_count].argmax())

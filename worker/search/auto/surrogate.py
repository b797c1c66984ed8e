"""The surrogate of one decision: the Gaussian process, fitted to the trials so far, and the score to improve on."""

import numpy as np

from cnntune.worker.search.auto.gaussian_process import GaussianProcess, Observations
from cnntune.worker.search.auto.history import History
from cnntune.worker.search.auto.prior import Prior
from cnntune.worker.search.auto.surrogate_data import WITHOUT_SCORES, SurrogateData, gather, progress
from cnntune.worker.search.policy import Json

_FEW_SCORES = 80
"""With fewer scores than this, a step of the fit is cheap enough for a decision to take two."""
# The keys of a trial's note, as stored.
_THETA = "settings"
_FIT_COUNT = "step"


class Surrogate:
    """A Gaussian process that has observed a history, and takes its pending trials to turn out as forecast."""

    def __init__(self, prior: Prior, history: History) -> None:
        self._prior = prior
        self._history = history
        # The process's first trials are the paused ones, and the pending ones come next.
        data = gather(history, needed=history.paused + history.pending)
        self.paused = np.arange(len(history.paused))
        """The index by which the process knows each paused trial."""
        self.process, self.note = self._fit(data)
        self.best_score = self._best_own_score(data)
        """The warped score to improve on."""
        if history.pending:
            self._fantasise_pending(data)

    def _fit(self, data: SurrogateData) -> tuple[GaussianProcess, Json]:
        """Takes theta a step or two on from the newest note, which spreads the cost of the fit over the decisions."""
        own_trials = self._history.trials[: self._history.own_count]
        notes = (trial.note for trial in own_trials if len(trial.note.get(_THETA, ())) == len(self._prior.theta))
        unfitted: Json = {_FIT_COUNT: 0, _THETA: self._prior.theta}
        newest = max(notes, key=lambda note: note[_FIT_COUNT], default=unfitted)
        process = GaussianProcess(self._prior, np.array(newest[_THETA]), data.observations, data.scores)
        steps = 2 if len(data.scores) < _FEW_SCORES else 1
        for _ in range(steps):
            process = GaussianProcess(self._prior, process.improved_theta(), data.observations, data.scores)
        return process, {_FIT_COUNT: newest[_FIT_COUNT] + 1, _THETA: process.theta.round(2).tolist()}

    def _best_own_score(self, data: SurrogateData) -> float:
        """The best score of a trial that can win. One of an earlier search cannot, and nor can one that broke."""
        history = self._history
        can_win = [index < history.own_count and not history.trials[index].state.broken for index in data.chosen]
        scores = data.scores[np.array(can_win, bool)[data.observations.trial]]
        return float(scores.max(initial=WITHOUT_SCORES))

    def _fantasise_pending(self, data: SurrogateData) -> None:
        """Observes each pending trial at its forecast ("kriging believer"), which sends other workers elsewhere."""
        history, pending = self._history, self._history.pending
        observed_as = len(history.paused) + np.arange(len(pending))
        until = np.array([max(history.trials[index].until_epoch, 1) for index in pending], float)
        fidelities = progress(until, history.lengths[pending])
        expected = self.process.forecast(history.rows[pending], observed_as, fidelities[:, None]).mean[:, 0]
        observations = Observations(
            data.observations.rows,
            np.concatenate([data.observations.trial, observed_as]),
            np.concatenate([data.observations.progress, fidelities]),
        )
        scores = np.concatenate([data.scores, expected])
        self.process = GaussianProcess(self._prior, self.process.theta, observations, scores)
        self.best_score = max(self.best_score, expected.max())

"""Small made-up searches, run on the replay's simulated clock, which also checks the policies' contract."""

import math
from dataclasses import dataclass

from benchmarks.replay_clock import Run, Simulation
from cnntune.spec.language.space import Choice, Range, Space
from cnntune.spec.states import TrialState
from cnntune.worker.search.policy import Estimate, Problem
from cnntune.worker.search.registry import make_policy

ALGORITHMS = ["auto", "random", "grid", "bayesian", "hyperband", "genetic", "pbt"]
SPACE = (
    Range(name="learning_rate", min=1e-4, max=1.0, log=True),
    Range(name="width", min=8, max=128, step=8),
    Choice(name="head", values=("flat", "dense")),
    Range(name="units", min=16, max=64, step=16, when=({"head": ("dense",)},)),
)


def quality(params):
    """The score that a point's curve tends to: 0.9 at a learning rate of 0.001 and a width of 64."""
    rate, width = params.get("learning_rate", 1e-3), params.get("width", 64)
    return 0.9 - 0.04 * math.log10(rate / 1e-3) ** 2 - 0.05 * math.log2(width / 64) ** 2


@dataclass
class Task:
    """A made-up problem. Each field that is a function takes a point, and says what training it gives."""

    parameters: tuple = SPACE
    seed: int = 0
    maximize: bool = True
    resumable: bool = True
    length: object = lambda params: 9
    feasible: object = lambda params: True
    ending: object = lambda params: (TrialState.COMPLETED, None)
    """How a run ends, and after how many epochs if that is early."""
    score: object = lambda params, epoch: quality(params) - 0.3 / (epoch + 1)
    seconds: object = lambda params: 0.2 + params.get("width", 64) / 64

    def __post_init__(self):
        self.problem = Problem(Space(parameters=self.parameters), self.maximize, self.seed, self.estimate)

    def estimate(self, params):
        if not self.feasible(params):
            return None
        size = 1000 * params.get("width", 64)
        return Estimate(self.length(params), size, size, 32, resumable=self.resumable)

    def run(self, params):
        state, epochs = self.ending(params)
        if epochs is None:
            epochs = self.length(params)
        curve = [self.problem.sign * self.score(params, epoch + 1) for epoch in range(epochs)]
        seconds = self.seconds(params)
        epoch_seconds = [seconds] * epochs
        if state.broken:
            epoch_seconds.append(seconds)
        return Run(curve, epoch_seconds, state, setup_seconds=0.5, resume_seconds=0.05)


def search(algorithm, task=None, **settings):
    """Runs a whole search, and gives its `Simulation`."""
    task = task or Task()
    return Simulation(make_policy(algorithm, task.problem), task, **settings).run()


def winner(simulation):
    sign = simulation.task.problem.sign
    scored = [trial for trial in simulation.trials if trial.curve and not trial.state.broken]
    return max(scored, key=lambda trial: max(sign * score for score in trial.curve))


def points(simulation):
    return [trial.params for trial in simulation.trials]

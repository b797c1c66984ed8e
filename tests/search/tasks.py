"""Small made-up searches, run on the replay's simulated clock, which also checks the policies' contract."""

import math
from dataclasses import dataclass

from benchmarks.replay_clock import Run, Simulation
from cnntune.spec.glances import Glance
from cnntune.spec.language.space import Choice, Range, Space
from cnntune.spec.states import TrialState
from cnntune.spec.wire.reports import GlanceScore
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
    rate, width = params.get("learning_rate", 1e-3), params.get("width", 64)
    return 0.9 - 0.04 * math.log10(rate / 1e-3) ** 2 - 0.05 * math.log2(width / 64) ** 2


@dataclass
class Task:
    """Each function takes a point."""

    parameters: tuple = SPACE
    seed: int = 0
    maximize: bool = True
    resumable: bool = True
    glance: Glance | None = None
    length: object = lambda params: 9
    feasible: object = lambda params: True
    ending: object = lambda params: (TrialState.COMPLETED, None)
    """How a run ends, and after how many epochs if that is early."""
    score: object = lambda params, epoch: quality(params) - 0.3 / (epoch + 1)
    seconds: object = lambda params: 0.2 + params.get("width", 64) / 64

    def __post_init__(self):
        self.problem = Problem(
            Space(parameters=self.parameters), self.maximize, self.seed, self.estimate, glance=self.glance
        )

    def estimate(self, params):
        size = 1000 * params.get("width", 64)
        return (
            Estimate(self.length(params), size, size, 32, resumable=self.resumable) if self.feasible(params) else None
        )

    def run(self, params):
        state, epochs = self.ending(params)
        epochs = self.length(params) if epochs is None else epochs
        curve = [self.score(params, epoch + 1) * (1 if self.maximize else -1) for epoch in range(epochs)]
        seconds, glance = self.seconds(params), self.glance
        seen = glance and GlanceScore(score=self.score(params, glance.worth), seconds=glance.cost * seconds)
        return Run(curve, [seconds] * (epochs + state.broken), state, 0.5, 0.05, seen)


def search(algorithm, task=None, **settings):
    task = task or Task()
    return Simulation(make_policy(algorithm, task.problem), task, **settings).run()


def winner(simulation):
    sign = 1 if simulation.task.maximize else -1
    scored = [trial for trial in simulation.trials if trial.curve and not trial.state.broken]
    return max(scored, key=lambda trial: max(sign * score for score in trial.curve))


def points(simulation):
    return [trial.params for trial in simulation.trials]

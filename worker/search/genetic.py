"""`genetic`: steady-state evolution, in which a free worker breeds one child and never waits for a generation."""

import math
from random import Random

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter
from cnntune.worker.search.points import mutate, seeded
from cnntune.worker.search.policy import Situation, Start
from cnntune.worker.search.trials import FullLengthPolicy, merit

_FOUNDERS = 6
_POPULATION = 16
_TOURNAMENT = 3
_ATTEMPTS = 100


class GeneticPolicy(FullLengthPolicy):
    def propose(self, situation: Situation) -> Start | None:
        random = seeded(self.problem, situation)
        population = self._population(situation)
        child = None
        if len(population) >= _FOUNDERS:
            child = self.points.first_open(self._breed(population, random) for _ in range(_ATTEMPTS))
        return self.start(self.points.draw(random) if child is None else child)

    def _population(self, situation: Situation) -> list[Params]:
        """The fittest points, best first."""
        ended = [trial for trial in (*situation.earlier, *situation.trials) if not trial.state.pending]
        scored = [trial for trial in ended if merit(self.problem, trial) > -math.inf]
        scored.sort(key=lambda trial: -merit(self.problem, trial))
        return [trial.params for trial in scored[:_POPULATION]]

    def _breed(self, population: list[Params], random: Random) -> Params:
        parents = [population[min(random.sample(range(len(population)), _TOURNAMENT))] for _ in range(2)]

        def inherit(parameter: Parameter) -> object:
            genes = [parent[parameter.name] for parent in parents if parameter.name in parent]
            return random.choice(genes) if genes else parameter.from_unit(random.random())

        space = self.problem.space
        return mutate(space, space.point(inherit), random, rate=1.5 / max(len(space.parameters), 2))

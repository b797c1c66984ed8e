"""`genetic`: steady-state evolution, in which a free worker breeds one child and never waits for a generation."""

import math
from random import Random

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter
from cnntune.worker.search.points import mutate, mutation_rate, seeded
from cnntune.worker.search.policy import Situation, Start
from cnntune.worker.search.trials import FullLengthPolicy, merit

_FOUNDERS = 6
"""Points are random until so many trials have a score."""
_POPULATION = 16
"""How many of the best trials may breed. More keep the population varied, and fewer converge sooner."""
_TOURNAMENT = 3
"""Each parent is the best of so many, drawn from the population."""
_MUTATIONS = 1.5
"""How many of a child's parameters mutate, on average."""
_MOST_CHILDREN = 100
"""If so many children are all tried or infeasible, a random point starts."""


class GeneticPolicy(FullLengthPolicy):
    """Breeds each point by tournament selection, uniform crossover and mutation."""

    def propose(self, situation: Situation) -> Start | None:
        random = seeded(self.problem, situation)
        population = self._population(situation)
        child = None
        if len(population) >= _FOUNDERS:
            child = self.points.first_open(self._breed(population, random) for _ in range(_MOST_CHILDREN))
        if child is None:
            child = self.points.draw(random)
        return self.start(child)

    def _population(self, situation: Situation) -> list[Params]:
        """The fittest points, best first."""
        ended = [trial for trial in (*situation.earlier, *situation.trials) if not trial.state.pending]
        scored = [trial for trial in ended if merit(self.problem, trial) > -math.inf]
        scored.sort(key=lambda trial: -merit(self.problem, trial))
        return [trial.params for trial in scored[:_POPULATION]]

    def _breed(self, population: list[Params], random: Random) -> Params:
        parents = [_tournament_winner(population, random) for _ in range(2)]

        def inherit(parameter: Parameter) -> object:
            genes = [parent[parameter.name] for parent in parents if parameter.name in parent]
            if not genes:
                return parameter.from_unit(random.random())
            return random.choice(genes)

        space = self.problem.space
        return mutate(space, space.point(inherit), random, rate=mutation_rate(space, _MUTATIONS))


def _tournament_winner(population: list[Params], random: Random) -> Params:
    """The best of a few random members. The population is sorted, so that is the one with the lowest rank."""
    ranks = random.sample(range(len(population)), _TOURNAMENT)
    return population[min(ranks)]

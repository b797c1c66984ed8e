"""The genetic algorithm itself: selection, crossover, mutation and elitism over rows of weights."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cnntune.spec.sections.evolution import Genetic

Floats = NDArray[np.float32]
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Population:
    """One generation's individuals, the fittest first. An individual is one set of weights for the network."""

    genes: Floats
    """A row of weights for each individual."""
    scores: Scores
    """For each individual, its fitness and a second number that breaks ties. Higher is better."""


def founders(weights: Floats, settings: Genetic, random: Generator) -> Floats:
    """The first generation's genes: the network's first weights, and random variations of them."""
    genes = random.standard_normal((settings.population, len(weights)), dtype=np.float32)
    genes[0] = 0
    genes *= settings.mutation_scale
    genes += weights
    return genes


def children(population: Population, settings: Genetic, progress: float, random: Generator) -> Floats:
    """The next generation's genes, without its elites. `progress` runs from 0 to 1 over the generations."""
    mothers, fathers = _select(settings, (2, settings.population - settings.elites), random)
    genes = _cross(population.genes[mothers], population.genes[fathers], settings, random)
    scale = settings.mutation_scale * settings.mutation_final_fraction**progress
    changed = np.flatnonzero(random.random(genes.size, dtype=np.float32) < settings.mutation_rate)
    genes.flat[changed] += scale * random.standard_normal(len(changed), dtype=np.float32)
    return genes


def next_generation(last: Population | None, genes: Floats, scores: Scores, settings: Genetic) -> Population:
    """Sorts the new individuals together with the last generation's elites."""
    if last is not None:
        # Children go first, so that an equal one takes over and the population drifts across a plateau.
        genes = np.concatenate([genes, last.genes[: settings.elites]])
        scores = np.concatenate([scores, last.scores[: settings.elites]])
    scores = np.where(np.isfinite(scores), scores, -np.inf)
    order = np.lexsort((-scores[:, 1], -scores[:, 0]))
    return Population(genes[order], scores[order])


def _select(settings: Genetic, shape: tuple[int, int], random: Generator) -> NDArray[np.int64]:
    """Draws parents, by their indices. A population is sorted, so the lowest index wins a tournament."""
    if settings.selection == "truncation":
        return random.integers(max(round(settings.parents * settings.population), 1), size=shape)
    entrants = random.integers(settings.population, size=(*shape, settings.tournament_size))
    return np.asarray(entrants.min(axis=-1))


def _cross(mothers: Floats, fathers: Floats, settings: Genetic, random: Generator) -> Floats:
    count, length = mothers.shape
    match settings.crossover:
        case "gene_pool":
            return np.take_along_axis(mothers, random.integers(count, size=mothers.shape, dtype=np.int32), axis=0)
        case "uniform":
            # Picking by a product has no branch to mispredict, unlike `np.where`.
            picks = random.integers(2, size=mothers.shape, dtype=np.bool_)
            return mothers * picks + fathers * ~picks
        case "single_point":
            cuts = random.integers(length + 1, size=(count, 1))
            return np.where(np.arange(length) < cuts, mothers, fathers)
        case "blend":
            # From -0.5 to 1.5: reaching past both parents keeps the population from shrinking to its mean.
            fractions = 2 * random.random((count, 1), dtype=np.float32) - 0.5
            return mothers + fractions * (fathers - mothers)
        case "none":
            return mothers

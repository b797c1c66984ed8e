"""`training: {method: genetic}`: a trial whose epochs are the generations of a genetic algorithm."""

import math
import time
from typing import Any

import keras
import numpy as np

from cnntune.spec.errors import InputError
from cnntune.spec.sections.evolution import MAX_EVOLVED_WEIGHTS
from cnntune.worker.contract import Arrays, DivergedError
from cnntune.worker.training.engines.base import Engine, EpochControl, TrialSetup, described
from cnntune.worker.training.engines.evolution.breeding import Floats, Population, children, founders, next_generation
from cnntune.worker.training.engines.evolution.fitness import FitnessEvaluator, load_fitness
from cnntune.worker.training.engines.evolution.runner import ChunkedSplit, genes_of, with_genes

MAX_POPULATION_WEIGHTS = 100_000_000
_SAMPLES_WORTH_COMPILING = 5_000_000


class EvolutionEngine(Engine):
    name = "evolution"

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        self._network, self._recipe, self._settings = setup.network, setup.recipe, setup.recipe.genetic
        _check_size(self._network.model, self._settings.population)
        stored, feed = setup.checkpoint, setup.feed
        with setup.watch("checkpoints"):
            self._population = None if stored is None else Population(stored["genes"], stored["fitness"])
        self._first_weights = self._network.weights()
        self._champion: tuple[Floats, dict[str, float]] | None = None
        self._brood_size = self._samples_done = 0
        self._started = 0.0
        with setup.watch("input_wait"):
            self._train = ChunkedSplit(feed, feed.split.train, self._network)
            self._validation = ChunkedSplit(feed, feed.split.validation, self._network)
        fitness = load_fitness(setup.workspace, self._settings.fitness, feed.task) if self._settings.fitness else None
        self._evaluator = FitnessEvaluator(
            self._network, self._train, setup.assignment.plan, fitness, self._tick, xla=self._wants_xla()
        )

    def run(self, loop: EpochControl) -> None:
        self._loop = loop
        while True:
            with np.errstate(all="ignore"):
                with self.setup.watch("compute"):
                    self._population = self._breed(loop.epoch)
                with self.setup.watch("validation"):
                    metrics = self._metrics(self._population.genes[0])
            loop.end_epoch(metrics)

    def state(self) -> Arrays:
        assert self._population is not None
        return {"genes": self._population.genes, "fitness": self._population.scores, **self._network.decisions}

    def weights(self) -> Arrays:
        assert self._population is not None
        return with_genes(self._first_weights, self._network.model, self._population.genes[0])

    def profile(self) -> dict[str, Any]:
        return described(self._network) | {
            "batch_size": len(self._train),
            "micro_batch_size": len(self._train),
            "inference_ms": self._evaluator.inference_ms,
        }

    def samples_trained(self, epochs: int) -> int:
        elites = self._settings.elites
        return (epochs * (self._settings.population - elites) + elites) * len(self._train)

    def _wants_xla(self) -> bool:
        if self._recipe.xla != "auto":
            return self._recipe.xla
        return self._recipe.epochs * self._settings.population * len(self._train) >= _SAMPLES_WORTH_COMPILING

    def _breed(self, generation: int) -> Population:
        population = self._population
        # A generator for each generation, so that a checkpoint needs no random state.
        random = np.random.default_rng([self.setup.assignment.seed % 2**64, generation])
        if population is None:
            genes = founders(genes_of(self._network.model), self._settings, random)
        else:
            genes = children(population, self._settings, generation / (self._recipe.epochs - 1), random)
        self._brood_size, self._samples_done, self._started = len(genes), 0, time.perf_counter()
        return next_generation(population, genes, self._evaluator.rate(genes), self._settings)

    def _metrics(self, genes: Floats) -> dict[str, float]:
        if self._champion is None or not np.array_equal(self._champion[0], genes):
            metrics = self._evaluator.metrics(genes, self._train)
            metrics |= {
                f"val_{name}": value for name, value in self._evaluator.metrics(genes, self._validation).items()
            }
            for name, value in metrics.items():
                if not math.isfinite(value):
                    mend = "Make the function return finite numbers" if "fitness" in name else "Lower mutation_scale"
                    raise DivergedError(
                        f"The fittest network's {name} is {value} in epoch {self._loop.epoch + 1}. {mend}."
                    )
            self._champion = genes, metrics
        return dict(self._champion[1])

    def _tick(self, samples: int) -> None:
        self._samples_done += samples
        step = min(self._samples_done // len(self._train), self._brood_size)
        self._loop.show_life(step, self._brood_size, self._samples_done / (time.perf_counter() - self._started))


def _check_size(model: keras.Model, population: int) -> None:
    weights = sum(math.prod(variable.shape) for variable in model.trainable_variables)
    if not 0 < weights <= MAX_EVOLVED_WEIGHTS:
        raise InputError(
            f"This network has {weights:,} trainable weights, and evolution takes 1 to {MAX_EVOLVED_WEIGHTS:,}. "
            "Use a smaller network, set `search.max_parameters`, or train by gradient.",
            "training.method",
        )
    if weights * population > MAX_POPULATION_WEIGHTS:
        raise InputError(
            f"{population:,} networks of {weights:,} weights are too many to hold. "
            f"Use at most {MAX_POPULATION_WEIGHTS // weights:,}, or a smaller network.",
            "training.genetic.population",
        )

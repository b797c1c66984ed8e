"""`training: {method: genetic}`: a trial whose epochs are the generations of a genetic algorithm."""

import math
import time
from typing import Any

import keras
import numpy as np

from cnntune.spec.errors import InputError
from cnntune.spec.sections.evolution import MAX_EVOLVED_WEIGHTS
from cnntune.worker.contract import Arrays, DivergedError
from cnntune.worker.training.engines.base import Engine, EpochControl, TrialSetup, network_profile
from cnntune.worker.training.engines.evolution.breeding import Floats, Population, children, founders, next_generation
from cnntune.worker.training.engines.evolution.fitness import FitnessEvaluator, load_fitness
from cnntune.worker.training.engines.evolution.runner import ChunkedSide, genes_of, with_genes

MAX_POPULATION_WEIGHTS = 100_000_000
"""Of all individuals together. That is 400 MB, and breeding holds several copies."""
_SAMPLES_WORTH_COMPILING = 5_000_000
"""XLA takes time to compile, so `xla: auto` is on only for a trial that runs this many samples through its networks."""


class EvolutionEngine(Engine):
    """The engine that breeds a population of weights. It reports the metrics and weights of the fittest."""

    name = "evolution"

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        self._network = setup.network
        self._recipe = setup.recipe
        self._settings = setup.recipe.genetic
        _check_size(self._network.model, self._settings.population)
        feed = setup.feed
        self._population: Population | None = None
        with setup.watch("checkpoints"):
            if setup.checkpoint is not None:
                self._population = Population(setup.checkpoint["genes"], setup.checkpoint["fitness"])
        self._first_weights = self._network.weights()
        self._measured_genes: Floats | None = None
        """The individual that `_measured_metrics` belong to. The fittest often stays the same for many generations."""
        self._measured_metrics: dict[str, float] = {}
        # The progress of the running generation.
        self._newcomers = 0
        self._samples_done = 0
        self._started = 0.0
        with setup.watch("input_wait"):
            self._train = ChunkedSide(feed, feed.split.train, self._network)
            self._validation = ChunkedSide(feed, feed.split.validation, self._network)
        fitness = None
        if self._settings.fitness:
            fitness = load_fitness(setup.workspace, self._settings.fitness, feed.task)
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
        return network_profile(self._network) | {
            "batch_size": len(self._train),
            "micro_batch_size": len(self._train),
            "inference_ms": self._evaluator.inference_ms,
        }

    def samples_trained(self, epochs: int) -> int:
        # Elites keep their fitness, so only the first generation runs the whole population.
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
        self._newcomers = len(genes)
        self._samples_done = 0
        self._started = time.perf_counter()
        return next_generation(population, genes, self._evaluator.evaluate(genes), self._settings)

    def _metrics(self, genes: Floats) -> dict[str, float]:
        if self._measured_genes is None or not np.array_equal(self._measured_genes, genes):
            metrics = self._evaluator.metrics(genes, self._train)
            validation = self._evaluator.metrics(genes, self._validation)
            metrics |= {f"val_{name}": value for name, value in validation.items()}
            self._check_finite(metrics)
            self._measured_genes = genes
            self._measured_metrics = metrics
        return dict(self._measured_metrics)

    def _check_finite(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            if math.isfinite(value):
                continue
            advice = "Lower mutation_scale"
            if "fitness" in name:
                advice = "Make the function return finite numbers"
            raise DivergedError(f"The fittest network's {name} is {value} in epoch {self._loop.epoch + 1}. {advice}.")

    def _tick(self, samples: int) -> None:
        """Reports progress. A step is one individual's pass over the training samples."""
        self._samples_done += samples
        step = min(self._samples_done // len(self._train), self._newcomers)
        self._loop.show_life(step, self._newcomers, self._samples_done / (time.perf_counter() - self._started))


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

"""`training: {method: genetic}`: a trial whose epochs are the generations of a genetic algorithm."""

import math
import time

import keras
import numpy as np

from cnntune.spec.errors import InputError
from cnntune.spec.sections.evolution import MAX_EVOLVED_WEIGHTS
from cnntune.spec.wire.reports import Profile
from cnntune.worker.contract import Arrays, Assignment, DivergedError, EpochReport, Monitor, Workspace
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.device import memory_in_use
from cnntune.worker.training.engines.evolution.breeding import Floats, Population, children, founders, next_generation
from cnntune.worker.training.engines.evolution.fitness import FitnessEvaluator, load_fitness
from cnntune.worker.training.engines.evolution.runner import Samples, genes_of, set_genes
from cnntune.worker.training.engines.fast.losses import Head
from cnntune.worker.training.engines.schedule import should_stop
from cnntune.worker.training.engines.state import require_version
from cnntune.worker.training.engines.stopwatch import Stopwatch
from cnntune.worker.training.sources.building import weights_of

MAX_POPULATION_WEIGHTS = 100_000_000
_STATE_VERSION = 1
_SECONDS_PER_CALLBACK = 0.25
_SAMPLES_WORTH_COMPILING = 5_000_000


def train_by_evolution(
    model: keras.Model, assignment: Assignment, feed: Feed, state: Arrays | None, monitor: Monitor, workspace: Workspace
) -> bool:
    """True if the recipe ran to its end or stopped early, False if the monitor ended it."""
    try:
        with np.errstate(all="ignore"):
            return _Evolution(model, assignment, feed, monitor, workspace).run(state)
    except _AbandonedError:
        return False


class _AbandonedError(Exception):
    pass


class _Evolution:
    def __init__(
        self, model: keras.Model, assignment: Assignment, feed: Feed, monitor: Monitor, workspace: Workspace
    ) -> None:
        self._model = model
        self._assignment = assignment
        self._feed = feed
        self._monitor = monitor
        self._recipe = assignment.plan.recipe(assignment.params)
        self._settings = self._recipe.genetic
        _check_size(model, self._settings.population)
        self._profile = assignment.profile or Profile()
        self._watch = Stopwatch(self._profile.seconds)
        self._history: list[float] = []
        self._champion: tuple[Floats, dict[str, float]] | None = None
        self._brood_size = self._samples_done = 0
        self._last_callback = self._last_memory_check = -math.inf
        with self._watch("input_wait"):
            self._train = Samples(feed, feed.split.train, model)
            self._validation = Samples(feed, feed.split.validation, model)
        with self._watch("tracing"):
            fitness = load_fitness(workspace, self._settings.fitness) if self._settings.fitness else None
            head = Head(model, feed.info, self._recipe)
            self._evaluator = FitnessEvaluator(
                model, head, self._train, assignment.plan.objective, fitness, self._tick, xla=self._wants_xla()
            )

    def run(self, state: Arrays | None) -> bool:
        population = None if state is None else self._restore(state)
        while not self._is_over():
            start = time.perf_counter()
            with self._watch("compute"):
                population = self._breed(population)
            with self._watch("validation"):
                metrics = self._metrics(population.genes[0])
            self._history.append(metrics[self._assignment.plan.objective])
            if not self._report(population, metrics, time.perf_counter() - start):
                return self._is_over()
        return True

    def _wants_xla(self) -> bool:
        if self._recipe.xla != "auto":
            return self._recipe.xla
        return self._recipe.epochs * self._settings.population * len(self._train) >= _SAMPLES_WORTH_COMPILING

    def _is_over(self) -> bool:
        return len(self._history) >= self._recipe.epochs or should_stop(
            self._recipe.early_stopping, self._assignment.plan.objective, self._history
        )

    def _breed(self, population: Population | None) -> Population:
        generation = len(self._history)
        # A generator for each generation, so that a checkpoint needs no random state.
        random = np.random.default_rng([self._assignment.seed % 2**64, generation])
        if population is None:
            genes = founders(genes_of(self._model), self._settings, random)
        else:
            genes = children(population, self._settings, generation / (self._recipe.epochs - 1), random)
        self._brood_size, self._samples_done = len(genes), 0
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
                        f"The fittest network's {name} is {value} in epoch {len(self._history) + 1}. {mend}."
                    )
            self._champion = genes, metrics
        return dict(self._champion[1])

    def _tick(self, samples: int) -> None:
        self._samples_done += samples
        if time.perf_counter() - self._last_callback >= _SECONDS_PER_CALLBACK:
            with self._watch("callbacks"):
                self._last_callback = time.perf_counter()
                step = min(self._samples_done // len(self._train), self._brood_size)
                if not self._monitor.on_steps(step, self._brood_size, self._profile.samples_per_second):
                    raise _AbandonedError

    def _report(self, population: Population, metrics: dict[str, float], seconds: float) -> bool:
        @self._watch("checkpoints")
        def state() -> Arrays:
            return {
                "version": np.array(_STATE_VERSION),
                "genes": population.genes,
                "fitness": population.scores,
                "scores": np.array(self._history),
            }

        @self._watch("checkpoints")
        def weights() -> Arrays:
            set_genes(self._model, population.genes[0])
            return weights_of(self._model)

        with self._watch("callbacks"):
            self._update_profile()
            return self._monitor.on_epoch(
                EpochReport(len(self._history), seconds, metrics, self._profile, state, weights)
            )

    def _restore(self, state: Arrays) -> Population:
        require_version(state, _STATE_VERSION)
        self._history = state["scores"].tolist()
        return Population(state["genes"], state["fitness"])

    def _update_profile(self) -> None:
        memory = self._profile.peak_memory_bytes
        if time.perf_counter() - self._last_memory_check >= _SECONDS_PER_CALLBACK:
            memory, self._last_memory_check = max(memory, memory_in_use(self._feed.device)), time.perf_counter()
        rated = len(self._history) * (self._settings.population - self._settings.elites) + self._settings.elites
        update = {
            "samples_per_second": rated * len(self._train) / self._watch.seconds["compute"],
            "seconds": dict(self._watch.seconds),
            "peak_memory_bytes": memory,
            "batch_size": len(self._train),
            "micro_batch_size": min(self._train.chunk_size, len(self._train)),
            "inference_ms": self._evaluator.inference_ms,
        }
        self._profile = self._profile.model_copy(update=update)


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

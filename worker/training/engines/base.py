"""What an engine has to do, and what it is given to do it with."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from cnntune.dataset.packed.handover import Handover
from cnntune.spec.errors import CnntuneError
from cnntune.spec.network.blueprint import Blueprint
from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.contract import Arrays, Assignment, DivergedError, FatalSearchError, OutOfMemoryError, Workspace
from cnntune.worker.training.data.augmentation import strengths
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.engines.cache import TraceCache
from cnntune.worker.training.engines.stopwatch import Stopwatch
from cnntune.worker.training.sources import source_for
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.structure import count_flops, leaves
from cnntune.worker.training.sources.weights import load_fitting_weights
from cnntune.worker.training.tasks.base import Array

FINAL_ERRORS = (CnntuneError, DivergedError, FatalSearchError, OutOfMemoryError, MemoryError, OSError)
"""Errors that no other engine or option would mend, so that none is tried."""
SECONDS_PER_CALL = 0.25
"""How long a call into TensorFlow should last: Python's share of the time is slight, and a cancel is still prompt."""


class AttemptEnded(BaseException):
    """Raised by the epoch loop to leave an engine. Not an Exception, so that neither Keras nor user code catches it."""


class Size(NamedTuple):
    """A model's number of weights, and its FLOPs for one sample."""

    weights: int
    flops: int


@dataclass
class TrialSetup:
    """All that an engine needs for one attempt. What is costly, such as the network, is made on first use."""

    assignment: Assignment
    checkpoint: Arrays | None
    feed: Feed
    workspace: Workspace
    traces: TraceCache
    validation_scores: Array | None = None
    """The model's scores for the validation samples after the last epoch. See `VALIDATION_SCORES`."""

    @cached_property
    def recipe(self) -> Recipe:
        recipe = self.assignment.plan.recipe(self.assignment.params)
        recipe.check(self.feed.info)
        return recipe

    @cached_property
    def watch(self) -> Stopwatch:
        if self.assignment.profile:
            return Stopwatch(self.assignment.profile.seconds)
        return Stopwatch({})

    @cached_property
    def blueprint(self) -> Blueprint | None:
        """The model's layers and shapes, if the spec lists them. None for a hypermodel."""
        return self.assignment.plan.source.blueprint(self.assignment.params)

    @cached_property
    def network(self) -> Network:
        """Built on first use: a resumed trial whose trace is still at hand needs none."""
        return self.build()

    def build(self) -> Network:
        """A new network each time, with the trial's first weights."""
        source = source_for(self.workspace, self.assignment.plan)
        network = source.build(self.assignment.params, self.assignment.seed, self.checkpoint)
        network.task.focal_gamma = self.recipe.focal_gamma
        if self.parent_weights:
            load_fitting_weights(network.model, self.parent_weights)
        return network

    @cached_property
    def parent_weights(self) -> Arrays:
        """The weights of the earlier search's winner, if this attempt starts from them. Otherwise empty."""
        assignment = self.assignment
        if self.checkpoint or not (assignment.handover and assignment.plan.has_parent(assignment.params)):
            return {}
        return Handover.read(assignment.handover).weights

    @cached_property
    def size(self) -> Size:
        if self.blueprint:
            return Size(self.blueprint.parameter_count, self.blueprint.flops)
        return Size(self.network.model.count_params(), count_flops(self.network.model))

    @cached_property
    def speed_traits(self) -> tuple[Any, ...]:
        """Everything but the model's size that decides how fast a step is, and whether a speed-up can run it."""
        # A layer with a `rate` of 0, such as a dropout that is off, does no work.
        if self.blueprint:
            layer_types = {layer.type for layer in self.blueprint.leaves() if layer.arguments.get("rate", 1)}
        else:
            layer_types = {type(layer).__name__ for layer in leaves(self.network.model) if getattr(layer, "rate", 1)}
        info = self.feed.info
        augmentations = sorted(strengths(self.recipe.augmentation))
        return sorted(layer_types), info.shape, info.dtype, info.task, self.recipe.optimizer.type, augmentations

    @property
    def trial_key(self) -> tuple[Any, ...]:
        """A key in the trace cache for a trace that no other trial can share."""
        assignment = self.assignment
        return assignment.trial_id, assignment.seed, repr(assignment.params), self.recipe.model_dump_json()


class EpochControl(Protocol):
    """The epoch loop, as an engine sees it. Its methods end the attempt by raising `AttemptEnded`."""

    @property
    def epoch(self) -> int:
        """The number of finished epochs, which is also the index of the running one."""

    @property
    def best_score(self) -> float | None:
        """The objective at the best finished epoch."""

    @property
    def rate_scale(self) -> float:
        """What plateaus so far have multiplied the learning rate by."""

    first_loss: float
    """The fresh model's loss, by which an explosion is told. 0 until the engine or `check_loss` sets it."""

    def check_loss(self, total: float, samples: float, batch_size: int) -> None:
        """Raises DivergedError if `total`, the summed loss of this epoch's `samples` so far, has exploded."""

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> None:
        """Reports progress."""

    def show_life(self, *progress: Any) -> None:
        """Calls `on_steps` if a report is due, so it is cheap after every batch. No arguments repeat the last ones."""

    def end_epoch(self, metrics: dict[str, float]) -> None:
        """Checks a finished epoch's metrics, and reports them to the monitor."""

    def discount_time(self) -> None:
        """Leaves the work since the last epoch out of the next one's time, because it only repeated earlier epochs."""


class Engine(ABC):
    """Trains one trial from `setup.checkpoint`, or from its start. One seed gives one curve, paused or not."""

    name: ClassVar[str]

    def __init__(self, setup: TrialSetup) -> None:
        self.setup = setup

    @property
    def epochs(self) -> int | None:
        """How many epochs the trial has, or None where the engine finds that out only by training."""
        return self.setup.recipe.epochs

    @abstractmethod
    def run(self, loop: EpochControl) -> None:
        """Trains and validates epoch after epoch, each ended by `loop.end_epoch`. It returns only if it has no more."""

    @abstractmethod
    def state(self) -> Arrays:
        """The checkpoint: all that the engine needs to go on exactly, including the choices that it made by timing."""

    @abstractmethod
    def weights(self) -> Arrays:
        """The current weights, for the network that the trial's source builds."""

    @abstractmethod
    def profile(self) -> dict[str, Any]:
        """The fields of the trial's `Profile` that only the engine knows."""

    def samples_trained(self, epochs: int) -> int:
        return epochs * self.setup.feed.epoch_samples


def network_profile(network: Network) -> dict[str, Any]:
    """The fields of a `Profile` that describe the network."""
    return {"input_scaling": network.input_scaling, "warnings": network.warnings}

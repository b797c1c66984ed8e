"""What an engine has to do, and what it is given to do it with."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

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

VERDICTS = (CnntuneError, DivergedError, FatalSearchError, OutOfMemoryError, MemoryError, OSError)
"""Errors that no other engine or option would mend."""


class AttemptEnded(BaseException):
    """Not an Exception, so that it passes through Keras and through a user's own `except`."""


@dataclass
class TrialSetup:
    assignment: Assignment
    checkpoint: Arrays | None
    feed: Feed
    workspace: Workspace
    traces: TraceCache
    validation_scores: Array | None = None
    """Of the last epoch. Stored with its weights, they spare ensembles and thresholds a pass."""

    @cached_property
    def recipe(self) -> Recipe:
        recipe = self.assignment.plan.recipe(self.assignment.params)
        recipe.check(self.feed.info)
        return recipe

    @cached_property
    def watch(self) -> Stopwatch:
        return Stopwatch(self.assignment.profile.seconds if self.assignment.profile else {})

    @cached_property
    def blueprint(self) -> Blueprint | None:
        return self.assignment.plan.source.blueprint(self.assignment.params)

    @cached_property
    def network(self) -> Network:
        """Built on first use: a resumed trial whose trace is still at hand needs none."""
        return self.build()

    def build(self) -> Network:
        source = source_for(self.workspace, self.assignment.plan)
        network = source.build(self.assignment.params, self.assignment.seed, self.checkpoint)
        network.task.focal_gamma = self.recipe.focal_gamma
        if self.parent_weights:
            load_fitting_weights(network.model, self.parent_weights)
        return network

    @cached_property
    def parent_weights(self) -> Arrays:
        """Those of the earlier search's winner, for the trial that starts from them. Otherwise empty."""
        assignment = self.assignment
        if self.checkpoint or not (assignment.handover and assignment.plan.has_parent(assignment.params)):
            return {}
        return Handover.read(assignment.handover).weights

    @cached_property
    def size(self) -> tuple[int, int]:
        """Weights, and FLOPs for one sample."""
        if self.blueprint:
            return self.blueprint.parameter_count, self.blueprint.flops
        return self.network.model.count_params(), count_flops(self.network.model)

    @cached_property
    def makeup(self) -> tuple[Any, ...]:
        """All but its size that decides how fast a step is, and whether a speed-up can run it at all."""
        if self.blueprint:
            kinds = {each.type for each in self.blueprint.leaves() if each.arguments.get("rate", 1)}
        else:
            kinds = {type(each).__name__ for each in leaves(self.network.model) if getattr(each, "rate", 1)}
        recipe, info = self.recipe, self.feed.info
        augmented = sorted(strengths(recipe.augmentation))
        return sorted(kinds), info.shape, info.dtype, info.task, recipe.optimizer.type, augmented

    @property
    def trial_key(self) -> tuple[Any, ...]:
        """For a trace that no other trial can share."""
        assignment = self.assignment
        return assignment.trial_id, assignment.seed, repr(assignment.params), self.recipe.model_dump_json()


class EpochControl(Protocol):
    """The epoch loop, as an engine sees it. Its methods end the attempt by raising `AttemptEnded`."""

    @property
    def epoch(self) -> int:
        """How many are done."""

    @property
    def best_score(self) -> float | None:
        """The objective at the best of them."""

    @property
    def rate_scale(self) -> float:
        """What plateaus so far have multiplied the learning rate by."""

    first_loss: float
    """What later losses are held against. 0 until the engine, or `check_loss`, sets it."""

    def check_loss(self, total: float, samples: float, batch_size: int) -> None:
        """Is given the sum of the samples' losses so far in this epoch."""

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> None:
        """Reports progress."""

    def show_life(self, *steps: Any) -> None:
        """As `on_steps`, or its last call again, but only when a report is due: it can follow every batch."""

    def end_epoch(self, metrics: dict[str, float]) -> None: ...

    def discount_time(self) -> None:
        """The work since the last epoch ended only repeated earlier epochs."""


class Engine(ABC):
    """Trains one trial from `setup.checkpoint`, or from its start. One seed gives one curve, paused or not."""

    name: ClassVar[str]

    def __init__(self, setup: TrialSetup) -> None:
        self.setup = setup

    @property
    def epochs(self) -> int | None:
        """None where the engine finds that out only by training."""
        return self.setup.recipe.epochs

    @abstractmethod
    def run(self, loop: EpochControl) -> None:
        """Trains and validates epoch after epoch, each ended by `loop.end_epoch`. It returns only if it has no more."""

    @abstractmethod
    def state(self) -> Arrays:
        """All that it needs to go on exactly, its measured choices among them."""

    @abstractmethod
    def weights(self) -> Arrays:
        """For the network that the trial's source builds."""

    @abstractmethod
    def profile(self) -> dict[str, Any]:
        """The fields of the trial's `Profile` that only it knows."""

    def samples_trained(self, epochs: int) -> int:
        return epochs * self.setup.feed.epoch_samples


def described(network: Network) -> dict[str, Any]:
    """What a profile says of the network."""
    return {"input_scaling": network.input_scaling, "warnings": network.warnings}

"""Gets a trial ready to train by gradient descent: its program, its state and its measured choices."""

import math
import time
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from pathlib import Path

import keras
import tensorflow as tf

from cnntune.spec.network.advice import advise
from cnntune.spec.network.blueprint import Layer, Residual
from cnntune.worker.contract import Arrays, Assignment, Monitor, OutOfMemoryError
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.device import memory_for_training
from cnntune.worker.training.engines import choices
from cnntune.worker.training.engines.epoch_loop import EpochLoop
from cnntune.worker.training.engines.fast.losses import Head
from cnntune.worker.training.engines.fast.lowering import Speedups
from cnntune.worker.training.engines.fast.program import Program, ProgramCache
from cnntune.worker.training.engines.fast.stepper import Stepper
from cnntune.worker.training.engines.fast.updates import make_optimizer, structure_of
from cnntune.worker.training.engines.state import LoopState
from cnntune.worker.training.engines.stopwatch import Stopwatch
from cnntune.worker.training.sources.building import activation_sizes
from cnntune.worker.training.sources.user_code.model import count_flops

_MEASURING_SECONDS = 0.05


class Fitting:
    def __init__(
        self, assignment: Assignment, build: Callable[[], keras.Model], feed: Feed, programs: ProgramCache, cache: Path
    ) -> None:
        self._assignment = assignment
        self._build = build
        self._feed = feed
        self._programs = programs
        self._cache = cache
        self._recipe = assignment.plan.recipe(assignment.params)
        self._recipe.check(feed.info)
        self._blueprint = None if assignment.plan.source.is_code else assignment.plan.blueprint(assignment.params)
        self._watch = Stopwatch(assignment.profile.seconds if assignment.profile else {})

    def run(self, state: Arrays | None, monitor: Monitor) -> bool:
        with self._watch("tracing"):
            program, progress = self._start() if state is None else self._resume(state)
            micro_batch = choices.first_micro_batch(progress.batch_size, self._fitting(program), self._assignment)
            stepper = self._stepper(program, progress.batch_size, micro_batch, self._watch)
        advice = partial(advise, blueprint=self._blueprint, samples=len(self._feed.split.train))
        return EpochLoop(self._assignment, stepper, progress, monitor, self._watch, advice).run()

    def _start(self) -> tuple[Program, LoopState]:
        speedups = self._speedups()
        if program := self._programs.get(self._key(speedups)):
            program.start_from(self._model)
        else:
            program = self._new_program(speedups)
        batch_size = self._recipe.batch_size
        if batch_size == "auto":
            timing = partial(self._seconds_per_sample, lambda: program, speedups)
            batch_size = choices.choose_batch_size(len(self._feed.split.train), self._fitting(program), timing)
        return program, LoopState(min(batch_size, len(self._feed.split.train)), speedups.half_precision, speedups.xla)

    def _resume(self, state: Arrays) -> tuple[Program, LoopState]:
        progress = LoopState.from_arrays(state)
        speedups = Speedups(self._feed.device.onednn and not progress.xla, progress.half_precision, progress.xla)
        program = self._programs.get(self._key(speedups)) or self._new_program(speedups)
        with self._watch("checkpoints"):
            program.restore(state)
        return program, progress

    @cached_property
    def _model(self) -> keras.Model:
        return self._build()

    @cached_property
    def _size(self) -> tuple[int, int]:
        if self._blueprint:
            return self._blueprint.parameter_count, self._blueprint.flops
        return self._model.count_params(), count_flops(self._model)

    def _speedups(self) -> Speedups:
        def seconds(speedups: Speedups) -> float:
            batch_size = 64 if self._recipe.batch_size == "auto" else self._recipe.batch_size
            return self._seconds_per_sample(lambda: self._program_for(self._build(), speedups), speedups, batch_size)

        return choices.choose_speedups(self._recipe, self._feed.device, self._size[1], seconds)

    def _key(self, speedups: Speedups) -> Hashable:
        if self._blueprint is None:
            return self._assignment.trial_id, repr(self._assignment.params), self._recipe.model_dump_json(), speedups
        layers = repr([_structure(layer) for layer in self._blueprint.layers])
        return self._blueprint.input_shape, layers, self._feed.info.task, structure_of(self._recipe.optimizer), speedups

    def _new_program(self, speedups: Speedups) -> Program:
        program = self._program_for(self._model, speedups)
        self._programs.add(self._key(speedups), program)
        return program

    def _program_for(self, model: keras.Model, speedups: Speedups) -> Program:
        optimizer = getattr(model, "optimizer", None) or make_optimizer(self._recipe.optimizer)
        return Program(model, optimizer, Head(model, self._feed.info, self._recipe), speedups, self._feed.device)

    def _stepper(self, program: Program, batch_size: int, micro_batch_size: int, watch: Stopwatch) -> Stepper:
        if self._blueprint is None:
            optimizer, rates = program.optimizer, [layer.rate for layer in program.dropouts]
        else:
            written = {layer.name: layer.arguments for layer in self._blueprint.leaves()}
            optimizer, rates = self._recipe.optimizer, [written[layer.name]["rate"] for layer in program.dropouts]
        seed = self._assignment.seed % 2**63
        return Stepper(program, self._feed, self._recipe, optimizer, rates, seed, batch_size, micro_batch_size, watch)

    def _fitting(self, program: Program) -> int:
        """A GPU reports a lack of memory. On a CPU the kernel kills for it, or oneDNN crashes, so it is foreseen."""
        if self._feed.device.is_gpu:
            return len(self._feed.split.train)
        free = memory_for_training() - 3 * program.bytes
        return choices.samples_that_fit(sum(activation_sizes(program.model)), free)

    def _seconds_per_sample(self, program: Callable[[], Program], speedups: Speedups, batch_size: int) -> float:
        measurements = choices.Measurements(self._cache, self._feed.device, *self._size)
        return measurements.recall((speedups, batch_size), lambda: self._time_steps(program(), batch_size) / batch_size)

    def _time_steps(self, program: Program, batch_size: int) -> float:
        state, stepper = program.state(), self._stepper(program, batch_size, batch_size, Stopwatch({}))
        timings: list[float] = []
        try:
            stepper.begin_epoch(0)
            stepper.advance(1)
            deadline = time.perf_counter() + _MEASURING_SECONDS
            while len(timings) < 2 or time.perf_counter() < deadline:
                stepper.begin_epoch(0)
                stepper.advance(min(math.ceil(_MEASURING_SECONDS / 3 / stepper.seconds_per_step), stepper.steps))
                timings.append(stepper.seconds_per_step)
        except (
            OutOfMemoryError,
            tf.errors.InvalidArgumentError,
            tf.errors.UnimplementedError,
            tf.errors.NotFoundError,
        ):
            return math.inf
        finally:
            program.restore(state)
        return min(timings) if stepper.micro_batch_size == batch_size else math.inf


def _structure(layer: Layer | Residual) -> object:
    if isinstance(layer, Residual):
        return [_structure(inner) for inner in layer.body], [_structure(inner) for inner in layer.shortcut]
    return layer.type, layer.name, bool(layer.arguments["rate"]) if layer.type == "Dropout" else layer.arguments

"""Trains by a lowered, traced loop that gives what `fit` gives, sooner."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cnntune.spec.network.blueprint import Layer, Residual
from cnntune.worker.contract import Arrays
from cnntune.worker.training.engines import choices
from cnntune.worker.training.engines.base import Engine, EpochControl, TrialSetup, network_profile
from cnntune.worker.training.engines.fallbacks import log_fallback
from cnntune.worker.training.engines.fast.lowering import Speedups
from cnntune.worker.training.engines.fast.program import Program, Totals
from cnntune.worker.training.engines.fast.stepper import Stepper
from cnntune.worker.training.engines.fast.updates import make_optimizer, structure_of
from cnntune.worker.training.engines.measurements import Measurements
from cnntune.worker.training.engines.stopwatch import Stopwatch
from cnntune.worker.training.engines.validation import validate
from cnntune.worker.training.lone_samples import has_lone_batch
from cnntune.worker.training.sources.network import Network

_TIMING_SECONDS = 0.05
"""How long each choice is timed. Longer would be steadier, and would delay the trial's first step."""
_TIMED_CALLS = 3
"""That time is divided among about this many calls, of which the fastest counts."""
_BATCH_SIZE_FOR_TIMING = 64
"""Speed-ups are compared at this size when the batch size is `auto`, since that is chosen after them."""


class FastEngine(Engine):
    """The engine for models whose every part it can lower or call. It reuses the traced programs of other trials."""

    name = "fast"

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        self._feed = setup.feed
        self._recipe = setup.recipe
        self._blueprint = setup.blueprint
        if setup.checkpoint is None:
            self._program, batch_size = self._start()
        else:
            self._program, batch_size = self._resume(setup.checkpoint)
        micro_batch = choices.first_micro_batch(batch_size, self._samples_that_fit(self._program), setup.assignment)
        self._stepper = self._new_stepper(self._program, batch_size, micro_batch, setup.watch)
        self._inference_ms: float | None = None

    def run(self, loop: EpochControl) -> None:
        while True:
            metrics = self._train_epoch(loop)
            validation = validate(self.setup, self._program.predictor, loop, self._stepper.batch_size)
            self._inference_ms = validation.inference_ms
            loop.end_epoch(metrics | validation.metrics)

    def state(self) -> Arrays:
        speedups = self._program.speedups
        chosen = {
            "batch_size": self._stepper.batch_size,
            "half_precision": speedups.half_precision,
            "xla": speedups.xla,
        }
        return self._program.state() | {name: np.array(value) for name, value in chosen.items()}

    def weights(self) -> Arrays:
        return self._program.network.weights()

    def profile(self) -> dict[str, Any]:
        return network_profile(self._program.network) | {
            "batch_size": self._stepper.batch_size,
            "micro_batch_size": self._stepper.micro_batch_size,
            "steps_per_execution": min(self._steps_per_call(), self._stepper.steps),
            "mixed_precision": self._program.speedups.half_precision,
            "inference_ms": self._inference_ms,
        }

    def _train_epoch(self, loop: EpochControl) -> dict[str, float]:
        stepper = self._stepper
        totals = Totals(steps=0, samples=0, loss=0, merit=0, input_wait=0)
        stepper.begin_epoch(loop.epoch, loop.rate_scale)
        while totals.steps < stepper.steps:
            # The trial's first step is taken alone: its loss tells whether a later one has exploded.
            wanted = self._steps_per_call() if loop.first_loss else 1
            steps_left = stepper.steps - int(totals.steps)
            before = totals
            totals = stepper.advance(min(wanted, steps_left))
            self.setup.watch.move(totals.input_wait - before.input_wait, "compute", "input_wait")
            loop.check_loss(totals.loss, totals.samples, stepper.batch_size)
            loop.on_steps(int(totals.steps), stepper.steps, stepper.batch_size / stepper.seconds_per_step)
        ours = {"loss": totals.loss / totals.samples, self._feed.task.merit: totals.merit / totals.samples}
        return self._program.take_own_metrics() | ours

    def _steps_per_call(self) -> int:
        if self._recipe.steps_per_execution != "auto":
            return self._recipe.steps_per_execution
        return choices.choose_steps_per_call(self._stepper.seconds_per_step)

    def _start(self) -> tuple[Program, int]:
        """The program and the batch size for a new trial."""
        speedups = self._with_pairing(self._choose_speedups())
        # Only a spec's layers can be known to have the same structure as another trial's.
        traced: Program | None = None
        if self._blueprint:
            traced = self.setup.traces.get(self._trace_key(speedups))
        if traced:
            traced.start_from(self.setup.network.model)
        program = traced or self._new_program(speedups)
        samples = self._feed.epoch_samples
        batch_size = self._recipe.batch_size
        if batch_size == "auto":
            timing = partial(self._seconds_per_sample, lambda: program, speedups)
            batch_size = choices.choose_batch_size(samples, self._samples_that_fit(program), timing)
        return program, min(batch_size, samples)

    def _resume(self, state: Arrays) -> tuple[Program, int]:
        """The program and the batch size as the trial first chose them, so that any trainer gives the same curve."""
        batch_size, half, xla = (state[name].item() for name in ("batch_size", "half_precision", "xla"))
        onednn = self._feed.device.onednn and not xla
        speedups = self._with_pairing(Speedups(onednn=onednn, half_precision=half, xla=xla))
        program = self.setup.traces.get(self._trace_key(speedups)) or self._new_program(speedups)
        with self.setup.watch("checkpoints"):
            program.restore(state)
        return program, batch_size

    def _choose_speedups(self) -> Speedups:
        batch_size = _BATCH_SIZE_FOR_TIMING
        if self._recipe.batch_size != "auto":
            batch_size = self._recipe.batch_size

        def seconds(speedups: Speedups) -> float:
            return self._seconds_per_sample(
                lambda: self._program_for(self.setup.build(), speedups), speedups, batch_size
            )

        return choices.choose_speedups(self._recipe, self._feed.device, self.setup.size.flops, seconds)

    def _with_pairing(self, speedups: Speedups) -> Speedups:
        is_needed = speedups.onednn and has_lone_batch(self._feed.epoch_samples, self._recipe.batch_size)
        return replace(speedups, pairs_lone_samples=is_needed)

    def _trace_key(self, speedups: Speedups) -> Hashable:
        """Equal for two trials if one traced program serves both."""
        if self._blueprint is None:
            return *self.setup.trial_key, speedups
        layers = repr([_structure(layer) for layer in self._blueprint.layers])
        loss = self._feed.info.task, self._recipe.focal_gamma
        return self._blueprint.input_shape, layers, loss, structure_of(self._recipe.optimizer), speedups

    def _new_program(self, speedups: Speedups) -> Program:
        program = self._program_for(self.setup.network, speedups)
        self.setup.traces.add(self._trace_key(speedups), program, program.bytes)
        return program

    def _program_for(self, network: Network, speedups: Speedups) -> Program:
        optimizer = getattr(network.model, "optimizer", None) or make_optimizer(self._recipe.optimizer)
        own_loss = not self._recipe.softens_labels(self._feed.info)
        return Program(network, optimizer, speedups, self._feed.device, own_loss=own_loss)

    def _new_stepper(self, program: Program, batch_size: int, micro_batch_size: int, watch: Stopwatch) -> Stepper:
        if self._blueprint is None:
            optimizer = program.optimizer
            rates = [layer.rate for layer in program.dropouts]
        else:
            # The program may have been built for another trial, so the values come from this trial's spec.
            optimizer = self._recipe.optimizer
            arguments = {layer.name: layer.arguments for layer in self._blueprint.leaves()}
            rates = [arguments[layer.name]["rate"] for layer in program.dropouts]
        seed = self.setup.assignment.seed % 2**63
        return Stepper(program, self._feed, self._recipe, optimizer, rates, seed, batch_size, micro_batch_size, watch)

    def _samples_that_fit(self, program: Program) -> int:
        return choices.samples_that_fit(program.network, program.bytes, self._feed)

    def _seconds_per_sample(self, get_program: Callable[[], Program], speedups: Speedups, batch_size: int) -> float:
        """`get_program` is called only if no timing is remembered."""

        def measure() -> float:
            return self._time_steps(get_program(), batch_size) / batch_size

        return Measurements.of(self.setup).recall((speedups, batch_size), measure)

    def _time_steps(self, program: Program, batch_size: int) -> float:
        """The seconds for a step, or infinity if it fails or its batch does not fit. The program is left as it was."""
        state = program.state()
        stepper = self._new_stepper(program, batch_size, batch_size, Stopwatch({}))
        timings: list[float] = []
        try:
            # This step only warms up, and shows how many steps a timed call should take.
            stepper.begin_epoch(0)
            stepper.advance(1)
            deadline = time.perf_counter() + _TIMING_SECONDS
            while len(timings) < 2 or time.perf_counter() < deadline:
                steps = math.ceil(_TIMING_SECONDS / _TIMED_CALLS / stepper.seconds_per_step)
                stepper.begin_epoch(0)
                stepper.advance(min(steps, stepper.steps))
                timings.append(stepper.seconds_per_step)
        except Exception as error:
            # The error rules this choice out. A fault that every choice has shows again in training.
            log_fallback(f"{program.speedups} at a batch size of {batch_size}", error)
            return math.inf
        finally:
            program.restore(state)
        if stepper.micro_batch_size < batch_size:
            return math.inf
        return min(timings)


def _structure(layer: Layer | Residual) -> object:
    """All of a layer that goes into a trace. Of a dropout rate, that is only whether it is 0."""
    if isinstance(layer, Residual):
        return [_structure(inner) for inner in layer.body], [_structure(inner) for inner in layer.shortcut]
    if layer.type == "Dropout":
        return layer.type, layer.name, bool(layer.arguments["rate"])
    return layer.type, layer.name, layer.arguments

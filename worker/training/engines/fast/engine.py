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
from cnntune.worker.training.engines.base import Engine, EpochControl, TrialSetup, described
from cnntune.worker.training.engines.epoch_loop import MOST_STEPS_PER_CALL, SECONDS_PER_CALL
from cnntune.worker.training.engines.fallbacks import log_fallback
from cnntune.worker.training.engines.fast.lowering import Speedups
from cnntune.worker.training.engines.fast.program import Program, Totals
from cnntune.worker.training.engines.fast.stepper import Stepper
from cnntune.worker.training.engines.fast.updates import make_optimizer, structure_of
from cnntune.worker.training.engines.stopwatch import Stopwatch
from cnntune.worker.training.engines.validation import validate
from cnntune.worker.training.lone_samples import has_lone_batch
from cnntune.worker.training.sources.network import Network

_MEASURING_SECONDS = 0.05


class FastEngine(Engine):
    name = "fast"

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        self._feed, self._recipe, self._blueprint = setup.feed, setup.recipe, setup.blueprint
        self._program, batch_size = self._start() if setup.checkpoint is None else self._resume(setup.checkpoint)
        micro_batch = choices.first_micro_batch(batch_size, self._fitting(self._program), setup.assignment)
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
        return described(self._program.network) | {
            "batch_size": self._stepper.batch_size,
            "micro_batch_size": self._stepper.micro_batch_size,
            "steps_per_execution": min(self._steps_per_call(), self._stepper.steps),
            "mixed_precision": self._program.speedups.half_precision,
            "inference_ms": self._inference_ms,
        }

    def _train_epoch(self, loop: EpochControl) -> dict[str, float]:
        stepper, totals = self._stepper, Totals(0, 0, 0, 0, 0)
        stepper.begin_epoch(loop.epoch, loop.rate_scale)
        while totals.steps < stepper.steps:
            # The trial's first step goes alone: its loss is what later ones are held against.
            wanted = self._steps_per_call() if loop.first_loss else 1
            before, totals = totals, stepper.advance(min(wanted, stepper.steps - int(totals.steps)))
            self.setup.watch.move(totals.input_wait - before.input_wait, "compute", "input_wait")
            loop.check_loss(totals.loss, totals.samples, stepper.batch_size)
            loop.on_steps(int(totals.steps), stepper.steps, stepper.batch_size / stepper.seconds_per_step)
        ours = {"loss": totals.loss / totals.samples, self._feed.task.merit: totals.merit / totals.samples}
        return self._program.take_own_metrics() | ours

    def _steps_per_call(self) -> int:
        if self._recipe.steps_per_execution != "auto":
            return self._recipe.steps_per_execution
        return min(max(int(SECONDS_PER_CALL / self._stepper.seconds_per_step), 1), MOST_STEPS_PER_CALL)

    def _start(self) -> tuple[Program, int]:
        speedups = self._with_pairing(self._speedups())
        program: Program | None = self.setup.traces.get(self._key(speedups)) if self._blueprint else None
        if program:
            program.start_from(self.setup.network.model)
        else:
            program = self._new_program(speedups)
        batch_size, samples = self._recipe.batch_size, self._feed.epoch_samples
        if batch_size == "auto":
            timing = partial(self._seconds_per_sample, lambda: program, speedups)
            batch_size = choices.choose_batch_size(samples, self._fitting(program), timing)
        return program, min(batch_size, samples)

    def _resume(self, state: Arrays) -> tuple[Program, int]:
        """With the choices that were measured at its start, so that another trainer goes on with the same curve."""
        batch_size, half, xla = (state[name].item() for name in ("batch_size", "half_precision", "xla"))
        speedups = self._with_pairing(Speedups(self._feed.device.onednn and not xla, half, xla))
        program = self.setup.traces.get(self._key(speedups)) or self._new_program(speedups)
        with self.setup.watch("checkpoints"):
            program.restore(state)
        return program, batch_size

    def _speedups(self) -> Speedups:
        def seconds(speedups: Speedups) -> float:
            batch_size = 64 if self._recipe.batch_size == "auto" else self._recipe.batch_size
            return self._seconds_per_sample(
                lambda: self._program_for(self.setup.build(), speedups), speedups, batch_size
            )

        return choices.choose_speedups(self._recipe, self._feed.device, self.setup.size[1], seconds)

    def _with_pairing(self, speedups: Speedups) -> Speedups:
        is_needed = speedups.onednn and has_lone_batch(self._feed.epoch_samples, self._recipe.batch_size)
        return replace(speedups, pairs_lone_samples=is_needed)

    def _key(self, speedups: Speedups) -> Hashable:
        if self._blueprint is None:
            return *self.setup.trial_key, speedups
        layers = repr([_structure(layer) for layer in self._blueprint.layers])
        loss = self._feed.info.task, self._recipe.focal_gamma
        return self._blueprint.input_shape, layers, loss, structure_of(self._recipe.optimizer), speedups

    def _new_program(self, speedups: Speedups) -> Program:
        program = self._program_for(self.setup.network, speedups)
        self.setup.traces.add(self._key(speedups), program, program.bytes)
        return program

    def _program_for(self, network: Network, speedups: Speedups) -> Program:
        optimizer = getattr(network.model, "optimizer", None) or make_optimizer(self._recipe.optimizer)
        own_loss = not self._recipe.softens_labels(self._feed.info)
        return Program(network, optimizer, speedups, self._feed.device, own_loss=own_loss)

    def _new_stepper(self, program: Program, batch_size: int, micro_batch_size: int, watch: Stopwatch) -> Stepper:
        if self._blueprint is None:
            optimizer, rates = program.optimizer, [layer.rate for layer in program.dropouts]
        else:
            written = {layer.name: layer.arguments for layer in self._blueprint.leaves()}
            optimizer, rates = self._recipe.optimizer, [written[layer.name]["rate"] for layer in program.dropouts]
        seed = self.setup.assignment.seed % 2**63
        return Stepper(program, self._feed, self._recipe, optimizer, rates, seed, batch_size, micro_batch_size, watch)

    def _fitting(self, program: Program) -> int:
        return choices.samples_that_fit(program.network, program.bytes, self._feed)

    def _seconds_per_sample(self, program: Callable[[], Program], speedups: Speedups, batch_size: int) -> float:
        measurements = choices.Measurements.of(self.setup)
        return measurements.recall((speedups, batch_size), lambda: self._time_steps(program(), batch_size) / batch_size)

    def _time_steps(self, program: Program, batch_size: int) -> float:
        state, stepper = program.state(), self._new_stepper(program, batch_size, batch_size, Stopwatch({}))
        timings: list[float] = []
        try:
            stepper.begin_epoch(0)
            stepper.advance(1)
            deadline = time.perf_counter() + _MEASURING_SECONDS
            while len(timings) < 2 or time.perf_counter() < deadline:
                stepper.begin_epoch(0)
                stepper.advance(min(math.ceil(_MEASURING_SECONDS / 3 / stepper.seconds_per_step), stepper.steps))
                timings.append(stepper.seconds_per_step)
        except Exception as error:
            # The error rules this choice out. A fault that every choice has shows again in training.
            log_fallback(f"{program.speedups} at a batch size of {batch_size}", error)
            return math.inf
        finally:
            program.restore(state)
        return min(timings) if stepper.micro_batch_size == batch_size else math.inf


def _structure(layer: Layer | Residual) -> object:
    if isinstance(layer, Residual):
        return [_structure(inner) for inner in layer.body], [_structure(inner) for inner in layer.shortcut]
    return layer.type, layer.name, bool(layer.arguments["rate"]) if layer.type == "Dropout" else layer.arguments

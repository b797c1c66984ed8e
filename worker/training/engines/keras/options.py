"""How `fit` is run for one trial, and the plainer ways to fall back on."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cnntune.worker.contract import Arrays, OutOfMemoryError
from cnntune.worker.training.engines import choices
from cnntune.worker.training.engines.base import TrialSetup
from cnntune.worker.training.engines.measurements import Measurements
from cnntune.worker.training.sources.network import Network

# Rough figures, from which a step's time is guessed until a model of its size has been timed on this device.
_STEP_OVERHEAD_SECONDS = 1e-3
_CPU_FLOPS_PER_SECOND = 2e10
_GPU_FLOPS_PER_SECOND = 2e12
_PASSES_PER_STEP = 3
"""The backward pass is about twice the work of the forward pass."""

_STATE_BYTES_PER_WEIGHT = 12
"""Four each for the weight and for two slots of its optimizer, as Adam has."""


@dataclass(frozen=True)
class FitOptions:
    """The batch sizes and the speed-ups that `model.fit` runs with."""

    batch_size: int
    micro_batch_size: int
    half_precision: bool
    xla: bool
    eager: bool
    steps_per_execution: int
    float16: bool = False
    """Whether half precision is float16 with loss scaling, in place of bfloat16."""

    @classmethod
    def choose(cls, setup: TrialSetup, network: Network) -> Self:
        """The options of an attempt. What affects the curve comes from the checkpoint, if there is one."""
        checkpoint, model = setup.checkpoint, network.model
        fitting = choices.samples_that_fit(network, _STATE_BYTES_PER_WEIGHT * model.count_params(), setup.feed)
        eager = bool(model.compiled and model.run_eagerly)
        if checkpoint is None:
            batch_size = _first_batch_size(setup, fitting)
            half = setup.recipe.mixed_precision is True
            float16 = half and setup.feed.device.half == "float16"
            xla = _wants_xla(setup, network)
        else:
            batch_size, half, xla = (checkpoint[name].item() for name in ("batch_size", "half_precision", "xla"))
            # The `fast` engine stores neither of these.
            float16 = bool(checkpoint.get("float16", False))
            eager = eager or bool(checkpoint.get("eager", False))
        if float16 and (network.own_fit or "train_step" in network.compilation.overridden):
            # Only Keras' own step is sure to scale the loss.
            half = float16 = False
        batch_size = min(batch_size, setup.feed.epoch_samples)
        options = cls(
            batch_size=batch_size,
            micro_batch_size=choices.first_micro_batch(batch_size, fitting, setup.assignment),
            half_precision=half,
            xla=bool(xla) and not eager,
            eager=eager,
            steps_per_execution=1,
            float16=float16,
        )
        if eager:
            return options
        return replace(options, steps_per_execution=options._choose_steps_per_execution(setup, network))

    def plainer(self) -> Self | None:
        """What to try after an error that a speed-up may have caused: a plain graph, then no graph, then nothing."""
        if self.half_precision or self.xla or self.steps_per_execution > 1:
            return replace(self, half_precision=False, xla=False, steps_per_execution=1)
        if not self.eager:
            return replace(self, eager=True)
        return None

    def smaller(self) -> Self:
        """What to try after running out of memory."""
        if self.micro_batch_size == 1:
            raise OutOfMemoryError("Not even one sample fits in memory. Try a smaller model or input.")
        return replace(self, micro_batch_size=math.ceil(self.micro_batch_size / 2))

    @property
    def is_split(self) -> bool:
        """Whether each batch is taken in several micro-batches."""
        return self.micro_batch_size < self.batch_size

    def arrays(self) -> Arrays:
        """The options that a checkpoint holds."""
        names = ("batch_size", "half_precision", "float16", "xla", "eager")
        return {name: np.array(getattr(self, name)) for name in names}

    def remember_step(self, setup: TrialSetup, seconds: float) -> None:
        """Keeps a step's time for later trials, unless one is known already."""
        Measurements.of(setup).recall(self._timing_key, lambda: seconds)

    @property
    def _timing_key(self) -> object:
        return "fit", self.batch_size, self.half_precision, self.xla

    def _choose_steps_per_execution(self, setup: TrialSetup, network: Network) -> int:
        """`fit` builds the number into its trace, so it is chosen once, from a remembered or a guessed timing."""
        epoch_steps = math.ceil(setup.feed.epoch_samples / self.batch_size)
        if setup.recipe.steps_per_execution != "auto":
            return min(setup.recipe.steps_per_execution, epoch_steps)
        if network.own_fit is not None or setup.recipe.callbacks:
            # The user's callbacks may count on seeing every batch.
            return int(network.model.steps_per_execution)
        seconds = Measurements.of(setup).known(self._timing_key) or _guess_step_seconds(setup, self.batch_size)
        return min(choices.choose_steps_per_call(seconds), epoch_steps)


def _first_batch_size(setup: TrialSetup, fitting: int) -> int:
    if setup.recipe.batch_size != "auto":
        return setup.recipe.batch_size
    samples = setup.feed.epoch_samples
    return choices.choose_batch_size(samples, fitting, lambda size: _guess_step_seconds(setup, size) / size)


def _wants_xla(setup: TrialSetup, network: Network) -> bool:
    if setup.recipe.xla != "auto":
        return setup.recipe.xla
    return bool(network.model.jit_compile) and not network.compilation.overridden


def _guess_step_seconds(setup: TrialSetup, batch_size: int) -> float:
    speed = _CPU_FLOPS_PER_SECOND
    if setup.feed.device.is_gpu:
        speed = _GPU_FLOPS_PER_SECOND
    return _STEP_OVERHEAD_SECONDS + _PASSES_PER_STEP * setup.size.flops * batch_size / speed

"""How `fit` is run for one trial, and the plainer ways to fall back on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cnntune.worker.contract import Arrays, OutOfMemoryError
from cnntune.worker.training.engines import choices
from cnntune.worker.training.engines.base import TrialSetup
from cnntune.worker.training.engines.epoch_loop import MOST_STEPS_PER_CALL, SECONDS_PER_CALL
from cnntune.worker.training.sources.network import Network

_STEP_OVERHEAD_SECONDS = 1e-3
_CPU_FLOPS, _GPU_FLOPS = 2e10, 2e12
"""Rough speeds, for a size of model that has not been timed on this device yet."""


@dataclass(frozen=True)
class FitOptions:
    batch_size: int
    micro_batch_size: int
    half_precision: bool
    xla: bool
    eager: bool
    steps_per_execution: int
    float16: bool = False
    """In place of bfloat16, and with loss scaling."""

    @classmethod
    def choose(cls, setup: TrialSetup, network: Network) -> Self:
        recipe, stored, model = setup.recipe, setup.checkpoint, network.model
        samples = setup.feed.epoch_samples
        fitting = choices.samples_that_fit(network, 12 * model.count_params(), setup.feed)
        if stored is not None:
            batch_size, half, xla = (stored[name].item() for name in ("batch_size", "half_precision", "xla"))
        else:
            half = recipe.mixed_precision is True
            xla = recipe.xla if recipe.xla != "auto" else model.jit_compile and not network.compilation.overridden
            batch_size = recipe.batch_size
            if batch_size == "auto":
                batch_size = choices.choose_batch_size(samples, fitting, lambda size: _guess_step(setup, size) / size)
        float16 = bool(stored.get("float16", False)) if stored else half and setup.feed.device.half == "float16"
        if float16 and (network.own_fit or "train_step" in network.compilation.overridden):
            # Only Keras' own step is sure to scale the loss.
            half = float16 = False
        batch_size = min(batch_size, samples)
        eager = bool(model.compiled and model.run_eagerly) or bool(stored and stored.get("eager", False))
        micro_batch_size = choices.first_micro_batch(batch_size, fitting, setup.assignment)
        options = cls(batch_size, micro_batch_size, half, bool(xla) and not eager, eager, 1, float16)
        return options if eager else replace(options, steps_per_execution=options._steps_per_execution(setup, network))

    def plainer(self) -> Self | None:
        """What to try after an error that a speed-up may have caused."""
        if self.half_precision or self.xla or self.steps_per_execution > 1:
            return replace(self, half_precision=False, xla=False, steps_per_execution=1)
        return None if self.eager else replace(self, eager=True)

    def smaller(self) -> Self:
        """What to try after running out of memory."""
        if self.micro_batch_size == 1:
            raise OutOfMemoryError("Not even one sample fits in memory. Try a smaller model or input.")
        return replace(self, micro_batch_size=-(-self.micro_batch_size // 2))

    @property
    def is_split(self) -> bool:
        return self.micro_batch_size < self.batch_size

    def arrays(self) -> Arrays:
        names = ("batch_size", "half_precision", "float16", "xla", "eager")
        return {name: np.array(getattr(self, name)) for name in names}

    def remember_step(self, setup: TrialSetup, seconds: float) -> None:
        choices.Measurements.of(setup).recall(self._subject, lambda: seconds)

    @property
    def _subject(self) -> object:
        return "fit", self.batch_size, self.half_precision, self.xla

    def _steps_per_execution(self, setup: TrialSetup, network: Network) -> int:
        """`fit` builds the number into its trace, so it cannot follow the step's time as `fast` does."""
        steps = -(-setup.feed.epoch_samples // self.batch_size)
        if setup.recipe.steps_per_execution != "auto":
            return min(setup.recipe.steps_per_execution, steps)
        if network.own_fit is not None or setup.recipe.callbacks:
            # The user's callbacks may count on seeing every batch.
            return int(network.model.steps_per_execution)
        seconds = choices.Measurements.of(setup).known(self._subject) or _guess_step(setup, self.batch_size)
        return min(max(int(SECONDS_PER_CALL / seconds), 1), MOST_STEPS_PER_CALL, steps)


def _guess_step(setup: TrialSetup, batch_size: int) -> float:
    speed = _GPU_FLOPS if setup.feed.device.is_gpu else _CPU_FLOPS
    return _STEP_OVERHEAD_SECONDS + 3 * setup.size[1] * batch_size / speed

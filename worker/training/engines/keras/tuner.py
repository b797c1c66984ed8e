"""Runs one assigned trial through KerasTuner's `Tuner.run_trial` and `HyperModel.fit`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from cnntune.worker.training.sources.network import Network

Fit = Callable[..., Any]
"""As `HyperModel.fit`: it takes `hp`, the model, and then what `run_trial` was given."""


class _BuiltHyperModel(keras_tuner.HyperModel):
    """Its model is built already: choosing the engine needs it, and a resumed trial may still have it, traced."""

    def __init__(self, network: Network, fit: Fit | None) -> None:
        super().__init__()
        self._network = network
        self._fit = fit or super().fit
        self.result: Any = None

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        return self._network.model

    def fit(
        self, hp: keras_tuner.HyperParameters, model: keras.Model, *args: Any, callbacks: Any, **kwargs: Any
    ) -> float:
        # KerasTuner's own callbacks would write each better epoch to this worker's disk. The store has those.
        kept = [callback for callback in callbacks if not type(callback).__module__.startswith("keras_tuner.")]
        self.result = self._fit(hp, model, *args, callbacks=kept, **kwargs)
        return 0.0


class AssignedTuner(keras_tuner.Tuner):
    """The policy has chosen the point and SQL keeps the results, so the oracle is never asked and writes nothing."""

    def __init__(self, folder: Path) -> None:
        oracle = keras_tuner.Oracle(keras_tuner.Objective("score", "max"))
        super().__init__(oracle, directory=str(folder), project_name="tuner")

    def run_trial(self, trial: Any, network: Network, fit: Fit | None, *args: Any, **kwargs: Any) -> Any:
        """What `fit` returns. With none given, it is that of any HyperModel: `model.fit(*args, **kwargs)`."""
        self.hypermodel = _BuiltHyperModel(network, fit)
        super().run_trial(trial, *args, **kwargs)
        return self.hypermodel.result

    def get_trial_dir(self, trial_id: str) -> str:
        """Nothing that is written there is read again."""
        return str(self.project_dir)


def run_trial(folder: Path, trial_id: str, network: Network, fit: Fit | None, *args: Any, **kwargs: Any) -> Any:
    trial = keras_tuner.engine.trial.Trial(network.hp, trial_id=trial_id)
    return AssignedTuner(folder).run_trial(trial, network, fit, *args, **kwargs)

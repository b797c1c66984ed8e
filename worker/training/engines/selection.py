"""Which engine trains a trial, and why."""

from pathlib import Path

from cnntune.worker.training.device import Device
from cnntune.worker.training.engines.base import Engine, TrialSetup
from cnntune.worker.training.engines.evolution.engine import EvolutionEngine
from cnntune.worker.training.engines.fast.engine import FastEngine
from cnntune.worker.training.engines.fast.understanding import unknown_part
from cnntune.worker.training.engines.keras.engine import KerasEngine
from cnntune.worker.training.engines.measurements import Measurements

_FAST_AGAINST_KERAS = "fast's share of keras' time"


def is_fast_proven(cache: Path, device: Device) -> bool:
    """Whether `cnntune doctor` found that `fast` matches `keras` on this device, and is quicker."""
    share = Measurements(cache, device).known(_FAST_AGAINST_KERAS)
    return share is not None and 0 < share < 1


def record_comparison(cache: Path, device: Device, share: float) -> None:
    """Keeps the share of `keras`' time that `fast` took. It is infinite where the engines' results differ."""
    Measurements(cache, device).keep(_FAST_AGAINST_KERAS, share)


def choose_engine(setup: TrialSetup, earlier: str) -> tuple[type[Engine], str]:
    """The engine's class, and the reason for the trial's profile.

    `earlier` names the engine that wrote the checkpoint. `keras` can go on from `fast`, but `fast` not from `keras`.
    """
    recipe = setup.recipe
    if setup.assignment.plan.source.pretrained_weights(setup.assignment.params):
        # Loaded on demand, with SciPy and the readers of weights.
        from cnntune.worker.training.backbones.engine import BackboneEngine

        return BackboneEngine, "The model has pretrained backbones."
    if recipe.method == "genetic":
        return EvolutionEngine, "The spec asks for `method: genetic`."
    if recipe.engine == "keras":
        return KerasEngine, "The spec asks for it."
    if recipe.callbacks:
        return KerasEngine, "The spec has Keras callbacks."
    if earlier == KerasEngine.name:
        if setup.assignment.profile:
            return KerasEngine, setup.assignment.profile.engine_reason
        return KerasEngine, "The trial began on it."
    device = setup.feed.device
    if device.is_gpu and recipe.engine != "fast" and not is_fast_proven(setup.workspace.cache, device):
        return KerasEngine, "`fast` has not matched and beaten it on this GPU. `cnntune doctor` compares them."
    # `fast` takes every layer that a spec can list, so only a hypermodel has to be built and looked at.
    if setup.blueprint is None and earlier != FastEngine.name:
        part = unknown_part(setup.network)
        if part:
            return KerasEngine, f"`fast` does not take a model with {part}."
    return FastEngine, "It understands every part of the model."

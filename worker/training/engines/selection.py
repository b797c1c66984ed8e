"""Which engine trains a trial, and why."""

from pathlib import Path

from cnntune.worker.training.device import Device
from cnntune.worker.training.engines.base import Engine, TrialSetup
from cnntune.worker.training.engines.choices import Measurements
from cnntune.worker.training.engines.evolution.engine import EvolutionEngine
from cnntune.worker.training.engines.fast.engine import FastEngine
from cnntune.worker.training.engines.fast.understanding import unknown_part
from cnntune.worker.training.engines.keras.engine import KerasEngine

_FAST_AGAINST_KERAS = "fast's share of keras' time"


def is_fast_proven(cache: Path, device: Device) -> bool:
    return (Measurements(cache, device).known(_FAST_AGAINST_KERAS) or 1) < 1


def record_comparison(cache: Path, device: Device, share: float) -> None:
    """`share` is infinite where the engines' results differ."""
    Measurements(cache, device).keep(_FAST_AGAINST_KERAS, share)


def choose_engine(setup: TrialSetup, earlier: str) -> tuple[type[Engine], str]:
    """`earlier` wrote the checkpoint. `keras` can go on from what `fast` wrote, but not the other way round."""
    recipe, profile = setup.recipe, setup.assignment.profile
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
        return KerasEngine, profile.engine_reason if profile else "The trial began on it."
    device = setup.feed.device
    if device.is_gpu and recipe.engine != "fast" and not is_fast_proven(setup.workspace.cache, device):
        return KerasEngine, "`fast` has not matched and beaten it on this GPU. `cnntune doctor` compares them."
    if setup.blueprint is None and earlier != FastEngine.name and (part := unknown_part(setup.network)):
        return KerasEngine, f"`fast` does not take a model with {part}."
    return FastEngine, "It understands every part of the model."

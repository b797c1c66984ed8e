"""Fills in what a spec leaves out, once, at submit."""

from typing import Any, Literal

from cnntune.spec.defaults.backbones import default_backbones, with_backbones
from cnntune.spec.defaults.preparation import FOR_SPEECH, names_speech
from cnntune.spec.defaults.skew import for_rare_classes
from cnntune.spec.defaults.templates import with_template
from cnntune.spec.errors import InputError, suggest
from cnntune.spec.objectives import direction_of
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.evolution import FITNESS_METRICS
from cnntune.spec.sections.preparation import Preparation
from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.sections.search import SearchSpec, parse_spec

DEFAULT_TRIALS = 20
_ENSEMBLE = 5
"""The most members of the ensemble that a spec with no `model` and no `training` gets."""
_FINE_TUNING = {"epochs": 10, "batch_size": 32, "optimizer": {"type": "Adam", "learning_rate": 1e-4}}
"""The defaults of `training` for a backbone. The usual learning rate would undo what it has learnt."""


def complete_spec(spec: SearchSpec, info: DatasetInfo, seed: int) -> SearchSpec:
    """The spec with its defaults written out, so that a stored search does not change when the defaults do."""
    is_left_to_us = spec.model is None and not spec.training
    spec = for_rare_classes(spec, info)
    document = spec.document()
    if names_speech(spec) and not spec.has_pipeline:
        document["training"] = {"preparation": FOR_SPEECH} | spec.training
    if spec.makes_spectrograms and info.audio:
        info = Preparation(spectrogram="log_mel").info(info)
    search: dict[str, Any] = document.setdefault("search", {})
    search.setdefault("seed", seed)
    search["objective"] = _objective(spec, info)
    has_budget = search.keys() & {"max_trials", "max_minutes", "target"}
    if not has_budget and spec.search.algorithm != "grid":
        search["max_trials"] = DEFAULT_TRIALS
    names = default_backbones(spec, info)
    if refit := _default_refit(spec, info, has_backbones=bool(names)):
        search.setdefault("refit", refit)
    if names:
        # Within a device's limits, the best model is wanted, however small the others are.
        search.setdefault("prefer_cheaper", not (spec.search.deploy and spec.search.deploy.has_limits))
        document = with_backbones(document, spec, info, names)
        spec = parse_spec(document)
    elif spec.model is None or spec.model.template:
        document = with_template(document, spec, info)
        if is_left_to_us and not (spec.search.refits or spec.dataset.folds or spec.search.deploy):
            document["search"].setdefault("ensemble", _ENSEMBLE)
    _write_out_defaults(document, spec)
    _check_target(spec, search["objective"])
    _check_classes(spec, info)
    _check_deploy(spec, info)
    return parse_spec(document)


def standardises_targets(spec: SearchSpec, info: DatasetInfo) -> bool:
    """Whether a regression trains on standardised targets.

    The user's own loss is given the targets as they are, and so are layers that end by scaling their output.
    """
    return not (info.rules.has_classes or _ends_in_rescaling(spec) or spec.may_have_own_loss)


def _ends_in_rescaling(spec: SearchSpec) -> bool:
    if spec.model is None:
        return False
    layers = spec.model.layers
    if not layers and spec.model.scratch:
        layers = spec.model.scratch.layers
    if not layers:
        return False
    return isinstance(layers[-1], dict) and layers[-1].get("type") == "Rescaling"


def _default_refit(spec: SearchSpec, info: DatasetInfo, *, has_backbones: bool) -> Literal[True, "auto"] | None:
    """The value for `search.refit`, or None to leave the key out."""
    if spec.search.threshold_rule:
        return None
    if spec.dataset.folds and spec.search.algorithm != "pbt":
        return True
    # Without a test split, a model that had learned from the validation samples would have no score of its own.
    if spec.dataset.folds or (has_backbones and spec.dataset.leaves_test_split(info)):
        return "auto"
    return None


def _write_out_defaults(document: dict[str, Any], spec: SearchSpec) -> None:
    document["dataset"] |= spec.dataset.model_dump(include={"validation", "test", "seed"})
    document["search"]["algorithm"] = spec.search.algorithm
    if backbones := spec.backbones():
        if not backbones.always_solved:
            document["training"] = _FINE_TUNING | document.get("training", {})
        return
    own_optimizer = "model.hypermodel" in spec.code_references() or spec.training.get("method") == "genetic"
    keys: dict[str, Any] = {"epochs": True, "batch_size": True}
    if not own_optimizer:
        keys["optimizer"] = {"type", "learning_rate"}
    defaults = Recipe().model_dump(include=keys)
    document["training"] = defaults | document.get("training", {})


def _objective(spec: SearchSpec, info: DatasetInfo) -> str:
    """The spec's objective or the task's default. Raises InputError if it, or its direction, does not fit."""
    valid = info.rules.metrics
    if "training.genetic.fitness" in spec.code_references():
        valid = (*FITNESS_METRICS, *valid)
    objective = spec.search.objective
    if objective is None:
        objective = valid[0]
    direction = spec.search.direction
    implied = direction_of(objective)
    # What a hypermodel logs is known only to a trainer.
    if objective not in valid and "model.hypermodel" not in spec.code_references():
        raise InputError(f"This {info.task} search has no {objective}. {suggest(objective, valid)}", "search.objective")
    if not (direction or implied):
        raise InputError(
            f"The name {objective} does not tell which way is better. Give max or min.", "search.direction"
        )
    if objective in valid and direction not in (None, implied):
        raise InputError(f"The direction of {objective} is {implied}. Remove this key.", "search.direction")
    return objective


def _check_target(spec: SearchSpec, objective: str) -> None:
    target = spec.search.target
    if target is not None and target > 1 and objective.endswith(("accuracy", "f1", "auc", "precision", "recall")):
        raise InputError(f"{objective} runs from 0 to 1. Did you mean {target / 100:g}?", "search.target")


def _check_deploy(spec: SearchSpec, info: DatasetInfo) -> None:
    deploy = spec.search.deploy
    if deploy is None:
        return
    if deploy.integer and info.audio:
        message = "A model for sound computes a spectrogram, whose quiet parts 8 bits cannot hold. Leave this out."
        raise InputError(message, "search.deploy.integer")
    if (deploy.integer or deploy.format == "tflite") and info.has_wide_targets:
        message = "These targets have so large an offset that they need 64 bits. Subtract it, or use ONNX with floats."
        raise InputError(message, "search.deploy")


def _check_classes(spec: SearchSpec, info: DatasetInfo) -> None:
    positive = spec.dataset.positive
    found = f"{len(info.classes) or 'numeric'} {info.rules.outputs}"
    if spec.search.threshold_rule and not info.rules.most_thresholds(len(info.classes)):
        raise InputError(
            f"This needs two classes, or tags, but the data has {found}. Leave it out.", "search.threshold"
        )
    if positive is not None and info.positive_class is None:
        raise InputError(f"This needs two classes, but the data has {found}. Leave it out.", "dataset.positive")
    if positive is not None and positive not in info.classes:
        names = " and ".join(map(repr, info.classes))
        raise InputError(f"No class is called {positive!r}. They are {names}.", "dataset.positive")

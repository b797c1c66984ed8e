"""Chooses the input size, the space and the recipe for a spec that gives none, by one set of rules for all data.

The middle of the space is a model that a small CPU trains in a share of the budget. It is trained first; the policy
then learns the real speed, and has sizes and lengths on both sides of it to choose from.

n  training samples        T  the time budget, in seconds
E  epochs                  1800 / sqrt(n), kept from 4 to 40
F  affordable FLOPs for one sample's forward pass
   T x _FLOPS_A_SECOND x _FIRST_TRIAL_SHARE / (_TRAINING_PASSES x n x E)

The middle model is the widest within F. Where even the narrowest is over F, it trains for fewer epochs.
"""

from typing import Any

from cnntune.spec.defaults.architectures import Layers, layers_1d, layers_2d, layers_flat
from cnntune.spec.defaults.preparation import default_preparation
from cnntune.spec.errors import InputError
from cnntune.spec.footprint import ModelSize
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import SearchSpec, parse_spec

USUAL_MINUTES = 10
"""What a search with no time budget is sized for."""
_FLOPS_A_SECOND = 1e11
"""The speed that is assumed of a small CPU. It only sizes the space, so it need not be exact."""
_FIRST_TRIAL_SHARE = 0.3
"""The middle model's share of the budget. More would give a better first model, and leave less to search with."""
_TRAINING_PASSES = 3
"""A step costs a forward pass, and two more for the gradients."""
_WIDTHS = (32, 24, 16, 12, 8, 4)
"""The first block's filters in the middle model, in the order in which they are tried."""
_SIDES = {128: 1.5e9, 96: 4e8, 64: 4e7, 48: 1.5e7, 32: 0.0}
"""For each side of a picture in pixels: the affordable FLOPs from which that size is chosen."""
_EPOCHS_TIMES_ROOT_SAMPLES = 1800
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 40
_FEWEST_AFFORDED_EPOCHS = 2
"""The shortest searched length is half of the middle one, and must still be a whole epoch."""
_STRONG_AUGMENTATION_EPOCHS = 15
"""A shorter training gains little from augmentation, and is offered only slight shifts, or none."""
_LARGE_SET = 10_000
"""From so many samples, the batch is doubled: fewer steps an epoch, for more speed."""


def image_size(spec: SearchSpec, info: DatasetInfo) -> tuple[int, int]:
    """The largest picture size that the budget affords to a network from scratch, and that the photos have."""
    largest = max(info.photo_side or 0, *info.shape[:2])
    affordable = _affordable_flops(spec, info)
    side = next(side for side, flops in _SIDES.items() if affordable >= flops and side <= largest)
    return side, side


def with_template(document: dict[str, Any], spec: SearchSpec, info: DatasetInfo) -> dict[str, Any]:
    """The spec's document, with a template's layers and, for a spec with no `model`, a searched recipe.

    A named template gives only the layers: with a `model`, nothing else is searched unless the spec says so.
    """
    template = None
    if spec.model:
        template = spec.model.template
    if template and template != "1d" and len(info.shape) < 3:
        raise InputError(
            f"This template is for pictures, but samples have shape {info.shape}. Use 1d.", "model.template"
        )
    if template == "1d" and info.kind == "images":
        raise InputError("This template is for signals. Use vgg, residual or separable.", "model.template")
    affordable = _affordable_flops(spec, info)
    for width in _WIDTHS:
        model = {"layers": _layers(template, info, width)}
        plan = SearchPlan(parse_spec({**document, "model": model, "training": {}}), info)
        middle = plan.blueprint(plan.space.at(0.5))
        is_within_limits = plan.exceeded_limit(ModelSize.of(middle)) is None
        if is_within_limits and middle.flops <= affordable:
            break
    if template:
        return {**document, "model": model}
    epochs = _wanted_epochs(spec, info)
    if "epochs" not in spec.training:
        epochs = max(round(epochs * min(affordable / middle.flops, 1)), _FEWEST_AFFORDED_EPOCHS)
    search = document["search"]
    if is_within_limits and spec.search.algorithm == "auto":
        # A starting point with no values stands for the middle of the space.
        search = {"start_with": [{}], **search}
    recipe = _recipe(info, epochs)
    if preparation := default_preparation(spec, info):
        recipe["preparation"] = preparation
    return {**document, "model": model, "training": recipe | spec.training, "search": search}


def _layers(template: str | None, info: DatasetInfo, width: int) -> Layers:
    if template is None and len(info.shape) == 1:
        return layers_flat(width)
    if template == "1d" or len(info.shape) < 3:
        return layers_1d(info.shape[:2], width)
    return layers_2d(template or "vgg", info.shape, width)


def _training_samples(spec: SearchSpec, info: DatasetInfo) -> float:
    return max(info.samples * (1 - spec.dataset.validation - spec.dataset.test), 1)


def _wanted_epochs(spec: SearchSpec, info: DatasetInfo) -> int:
    """A small set needs many passes; a large one learns as much from a few."""
    given = spec.training.get("epochs")
    if type(given) is int:
        return given
    epochs = round(_EPOCHS_TIMES_ROOT_SAMPLES / _training_samples(spec, info) ** 0.5)
    return min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)


def _affordable_flops(spec: SearchSpec, info: DatasetInfo) -> float:
    work = (spec.search.max_minutes or USUAL_MINUTES) * 60 * _FLOPS_A_SECOND * _FIRST_TRIAL_SHARE
    return work / (_TRAINING_PASSES * _training_samples(spec, info) * _wanted_epochs(spec, info))


def _recipe(info: DatasetInfo, epochs: int) -> dict[str, Any]:
    batch = 32 if info.samples < _LARGE_SET else 64
    recipe: dict[str, Any] = {
        "epochs": {"values": [epochs // 2, epochs, epochs * 3 // 2]},
        "batch_size": batch,
        "optimizer": {
            "type": "AdamW",
            "learning_rate": {"min": 1e-3, "max": 9e-3, "log": True, "name": "learning_rate"},
            "weight_decay": {"min": 1e-2, "max": 0.25, "log": True, "name": "weight_decay"},
        },
        "schedule": {"type": "cosine", "warmup_epochs": round(epochs / 20, 2)},
    }
    if info.rules.is_exclusive:
        recipe["label_smoothing"] = 0.1
    if augmentation := _augmentation(info, strong=epochs >= _STRONG_AUGMENTATION_EPOCHS):
        recipe["augmentation"] = augmentation
    return recipe


def _augmentation(info: DatasetInfo, *, strong: bool) -> dict[str, Any]:
    """The searched `training.augmentation`, for pictures and sound that have one class each."""
    if not info.rules.is_exclusive or info.kind not in ("images", "audio"):
        return {}
    shares = [0, 0.03, 0.08]
    if strong:
        shares = [0.05, 0.1, 0.2]
    augmentation: dict[str, Any] = {"shift": {"values": shares, "name": "shift"}}
    # A mirrored photo shows the same thing. Grey pictures are often letters or digits, which do not.
    if info.kind == "images" and info.shape[2] == 3:
        augmentation["flip"] = {"values": ["none", "horizontal"], "name": "flip"}
    if info.kind == "audio" and len(info.shape) == 3:
        augmentation |= {"time_mask": {"values": shares, "name": "mask"}, "frequency_mask": {"ref": "mask"}}
    return augmentation

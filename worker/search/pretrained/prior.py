"""What is expected of a model before this data has said anything.

All numbers are changes in the natural logarithm of the error, so -0.1 is about a tenth fewer mistakes. They are rounded
from trials on the three photo sets of docs/benchmarks.md, and their deviations cover the differences between those.
"""

import math
from typing import NamedTuple

from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.sections import ChosenBackbone, Head
from cnntune.spec.sections.recipe import Recipe


class Belief(NamedTuple):
    mean: float
    deviation: float


Terms = dict[str, float]
"""How much of each effect a model has."""

_STRENGTHS = {
    "mobilenet_v3_small": 0.25,
    "mobilenet_v3_large": 0.0,
    "resnet18": 0.15,
    "efficientnet_b0": -0.05,
    "resnet50": -0.1,
    "convnext_tiny": -0.45,
    "dinov2_small": -0.43,
}
EFFECTS = {
    "difficulty": Belief(-1.5, 3.0),
    **{name: Belief(_STRENGTHS.get(name, -0.2), 0.15) for name in CATALOGUE},
    "strength": Belief(0.0, 0.45),
    "own weights": Belief(-0.1, 0.4),
    "coarseness": Belief(0.3, 0.15),
    "coarseness squared": Belief(0.35, 0.08),
    "zoom": Belief(-0.04, 0.26),
    "zoom squared": Belief(0.11, 0.025),
    "fewer samples": Belief(0.4, 0.08),
    "shrinkage": Belief(0.0, 0.02),
    "shrinkage squared": Belief(0.025, 0.004),
    "descended head": Belief(0.05, 0.15),
    "tuning": Belief(0.0, 0.5),
    "tuning depth": Belief(0.0, 0.12),
    "tuning length": Belief(-0.15, 0.08),
    "tuning haste": Belief(0.4, 0.15),
    "rate": Belief(0.0, 0.08),
    "rate squared": Belief(0.12, 0.04),
    "horizontal flip": Belief(-0.03, 0.06),
    "vertical flip": Belief(0.02, 0.12),
    "other augmentation": Belief(0.0, 0.12),
    "from scratch": Belief(0.7, 0.6),
    "cut short": Belief(0.3, 0.1),
}
MIXING = 5
"""Backbones under one head have the error (sum of error ** -MIXING) ** (-1 / MIXING). Two equal ones gain an eighth."""

_USUAL_SIDE, _USUAL_ZOOM, _USUAL_SHRINKAGE, _USUAL_EPOCHS = 224, 1.5, 0.6, 3
_ENOUGH_DEPTH = 0.4
"""The share of a backbone's blocks beyond which tuning more of them gains little."""
_LIVE_RATE, _FOLDED_RATE = 2e-3, 1.5e-4
_FOLDED_WORTH = 0.55
"""What tuning gains at the low rate that frozen statistics need, beside what it gains with live ones."""
_MISTAKES_TO_LEARN_FROM = 20


def backbone_terms(backbone: ChosenBackbone, recipe: Recipe, share: float) -> Terms:
    coarseness = math.log(_USUAL_SIDE / backbone.whole.side)
    zoom = math.log(backbone.zoom) / math.log(_USUAL_ZOOM)
    terms = {
        backbone.architecture: 1.0,
        # Data on which one strong backbone is far ahead tends to favour the others too.
        "strength": EFFECTS[backbone.architecture].mean,
        "own weights": float(backbone.name != backbone.architecture),
        "coarseness": coarseness,
        "coarseness squared": coarseness**2,
        "zoom": zoom,
        "zoom squared": zoom**2,
    }
    return terms | _tuning_terms(backbone, recipe, share) if backbone.fine_tune else terms


def _tuning_terms(backbone: ChosenBackbone, recipe: Recipe, share: float) -> Terms:
    depth = 1 - backbone.tuned.start / len(CATALOGUE[backbone.architecture].blocks)
    reach = min(depth / _ENOUGH_DEPTH, 1) * (1 if backbone.has_live_norms else _FOLDED_WORTH)
    # Tuning needs samples more than a solved head does.
    reach *= share**0.4
    rate = math.log(recipe.optimizer.learning_rate / (_LIVE_RATE if backbone.has_live_norms else _FOLDED_RATE))
    length = math.log(recipe.epochs / _USUAL_EPOCHS)
    changes = recipe.augmentation.model_dump(exclude={"flip"})
    # Augmentation pays only once the samples have been seen a few times.
    repetition = math.log(1 + recipe.epochs / _USUAL_EPOCHS)
    return {
        "tuning": reach,
        "tuning depth": math.log(depth / _ENOUGH_DEPTH),
        "tuning length": reach * length,
        "tuning haste": reach * (1 / recipe.epochs - 1 / _USUAL_EPOCHS),
        "rate": rate,
        "rate squared": rate**2,
        "horizontal flip": repetition * ("horizontal" in recipe.augmentation.flip),
        "vertical flip": repetition * ("vertical" in recipe.augmentation.flip),
        "other augmentation": repetition * any(changes.values()),
    }


def head_terms(head: Head, share: float) -> Terms:
    """`share` is of the training samples that it really learns from."""
    shrinkage = math.log(head.shrinkage / _USUAL_SHRINKAGE)
    return {
        "difficulty": 1.0,
        "fewer samples": -math.log(share),
        "shrinkage": shrinkage,
        "shrinkage squared": shrinkage**2,
        "descended head": float(bool(head.units or head.dropout)),
    }


def scratch_terms(progress: float) -> Terms:
    """`progress` is the share of its epochs that a network from scratch has had."""
    # Where fine-tuning gains much, the pretrained features do not suit the data, and a new network has a chance too.
    return {"difficulty": 1.0, "from scratch": 1.0, "tuning": 1.0, "cut short": -math.log(progress)}


def tuning_effect(mistakes_in_a_class: float) -> float:
    """Fine-tuning gains where frozen features get many of each class's samples wrong, and loses where few are."""
    return min(max(-0.5 * math.log(mistakes_in_a_class / _MISTAKES_TO_LEARN_FROM), -0.8), 0.3)

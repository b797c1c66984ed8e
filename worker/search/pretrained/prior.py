"""What is expected of a model before this data has said anything.

All numbers are changes in the natural logarithm of the error, so -0.1 is about a tenth fewer mistakes. In
`effects.json`, each effect's `mean` is fitted by `benchmarks/fit_prior.py`, from its `guess` and the recorded trials on
three photo sets. Its `deviation`, set by hand, is how much it may differ from one data set to another.
"""

import json
import math
from pathlib import Path
from typing import NamedTuple

from cnntune.spec.backbones.block_range import BlockRange
from cnntune.spec.backbones.catalogue import CATALOGUE, is_for_speech
from cnntune.spec.backbones.sections import ChosenBackbone, Head, Pretrained
from cnntune.spec.sections.recipe import Recipe


class Belief(NamedTuple):
    mean: float
    deviation: float


Terms = dict[str, float]
"""How much of each effect a model has."""

EFFECTS_FILE = Path(__file__).with_name("effects.json")
_UNKNOWN_BACKBONE = Belief(-0.2, 0.3)
EFFECTS = dict.fromkeys(CATALOGUE, _UNKNOWN_BACKBONE) | {
    name: Belief(effect["mean"], effect["deviation"]) for name, effect in json.loads(EFFECTS_FILE.read_text()).items()
}
MIXING = 5
"""Backbones under one head have the error (sum of error ** -MIXING) ** (-1 / MIXING). Two equal ones gain an eighth."""

_USUAL_SIDE, _USUAL_ZOOM, _USUAL_SHRINKAGE, _USUAL_EPOCHS = 224, 1.5, 0.6, 3
_ENOUGH_DEPTH = 0.4
"""The share of a backbone's blocks beyond which tuning more of them gains little."""
_LIVE_RATE, _FOLDED_RATE = 2e-3, 1.5e-4
_FOLDED_WORTH = 0.55
"""What tuning gains at the low rate that frozen statistics need, beside what it gains with live ones."""
_MISTAKES_TO_LEARN_FROM, _UNSUITED_ERROR = 13, 0.25
_GAIN_SLOPE, _LEAST_GAIN, _MOST_GAIN, _LEAST_LENGTH_WORTH = 0.55, -0.1, 1.1, 0.25
_COPIES_WORTH = 0.4
"""What a solved head gains from mirrored copies, beside what it gains from averaging them."""


def backbone_terms(backbone: ChosenBackbone, recipe: Recipe, share: float, *, on_sound: bool = False) -> Terms:
    hears = is_for_speech(backbone.name)
    coarseness = 0.0 if hears else math.log(_USUAL_SIDE / backbone.whole.side)
    zoom = math.log(backbone.zoom) / math.log(_USUAL_ZOOM)
    whole = BlockRange(backbone.architecture, backbone.whole.side, covariance=backbone.whole.covariance)
    shortening = math.log(whole.size.parameter_count / backbone.whole.size.parameter_count)
    terms = {
        backbone.architecture: 1.0,
        # Data on which one strong backbone is far ahead tends to favour the others too.
        "strength": EFFECTS[backbone.architecture].mean,
        "own weights": float(backbone.name != backbone.architecture),
        "coarseness": coarseness,
        "coarseness squared": coarseness**2,
        "fewer blocks": shortening,
        "fewer blocks squared": shortening**2,
        "zoom": zoom,
        "zoom squared": zoom**2,
        "crop": float(backbone.fit == "crop"),
        "speech": float(hears),
        "picture of sound": float(on_sound and not hears),
    }
    if backbone.fine_tune:
        terms |= _tuning_terms(backbone, recipe, share)
    # Tuned blocks learn for themselves the textures that the covariance would add.
    return terms | {"covariance": (backbone.pooling == "covariance") * (1 - terms.get("tuning", 0.0))}


def _tuning_terms(backbone: ChosenBackbone, recipe: Recipe, share: float) -> Terms:
    depth = 1 - backbone.tuned.start / backbone.block_count
    reach = min(depth / _ENOUGH_DEPTH, 1) * (1 if backbone.has_live_norms else _FOLDED_WORTH)
    # Tuning needs samples more than a solved head does.
    reach *= share**0.4
    rate = math.log(recipe.optimizer.learning_rate / (_LIVE_RATE if backbone.has_live_norms else _FOLDED_RATE))
    length = math.log(recipe.epochs / _USUAL_EPOCHS)
    changes = recipe.augmentation.model_dump(exclude={"flip"})
    return {
        "tuning": reach,
        "tuning depth": math.log(depth / _ENOUGH_DEPTH),
        "tuning length": reach * length,
        "tuning haste": reach * (1 / recipe.epochs - 1 / _USUAL_EPOCHS),
        "rate": rate,
        "rate squared": rate**2,
        "other augmentation": _repetition(recipe) * any(changes.values()),
    }


def flip_terms(model: Pretrained, recipe: Recipe) -> Terms:
    """Mirror images help a solved head, help fine-tuning the longer it goes on, and help once more in an average."""
    terms = {}
    for direction in ("horizontal", "vertical"):
        is_copied = direction in model.head.flips
        if model.is_solved:
            learned = _COPIES_WORTH * is_copied
        else:
            learned = _repetition(recipe) * (is_copied or direction in recipe.augmentation.flip)
        terms[f"{direction} flip"] = learned + (1 - _COPIES_WORTH) * (is_copied and model.head.average_flips)
    return terms


def teacher_terms(model: Pretrained, recipe: Recipe, unlabelled_share: float) -> Terms:
    """A teacher is worth what it is ahead of its student: on the pictures that it labels, and in a long fine-tuning.

    `unlabelled_share` is their number over that of the training samples.
    """
    if model.taught_by is None:
        return {}

    def log_error(backbone: ChosenBackbone) -> float:
        terms = backbone_terms(backbone.model_copy(update={"fine_tune": 0}), recipe, 1.0)
        return sum(EFFECTS[name].mean * amount for name, amount in terms.items())

    lead = min(map(log_error, model.backbones)) - log_error(model.taught_by)
    return {
        "teacher's labels": lead * unlabelled_share / (1 + unlabelled_share),
        "teacher's answers": 0.0 if model.is_solved else lead * _repetition(recipe),
    }


def _repetition(recipe: Recipe) -> float:
    """Augmentation pays only once the samples have been seen a few times."""
    return math.log(1 + recipe.epochs / _USUAL_EPOCHS)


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
    return {"difficulty": 1.0, "from scratch": 1.0, "tuning": 0.5, "cut short": -math.log(progress)}


def tuning_effects(error: float, samples_in_a_class: float) -> dict[str, float]:
    """What is expected of fine-tuning, given the error of frozen features.

    It gains where they get many of each class's samples wrong, and less where they already suit the data. The more it
    gains, the more a longer one does.
    """
    gain = _GAIN_SLOPE * math.log(error * samples_in_a_class / _MISTAKES_TO_LEARN_FROM)
    gain = min(max(gain * min(math.sqrt(error / _UNSUITED_ERROR), 1), _LEAST_GAIN), _MOST_GAIN)
    return {
        "tuning": -gain,
        "tuning length": EFFECTS["tuning length"].mean * max(gain / _MOST_GAIN, _LEAST_LENGTH_WORTH),
    }

"""What is expected of a model before this data has said anything.

A model's log error is the sum of its *terms*, each times the size of an *effect*. The functions here give the terms:
how much of each effect a model has, mostly as the logarithm of a ratio to a usual value. `error_model.py` fits the
effects, which are changes in the natural logarithm of the error, so -0.1 is about a tenth fewer mistakes.

In `effects.json`, each effect's `mean` is fitted by `benchmarks/fit_prior.py`, from its `guess` and the recorded trials
on three photo sets. Its `deviation`, set by hand, is how much it may differ from one data set to another.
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
    """The Gaussian prior of one effect."""

    mean: float
    deviation: float


Terms = dict[str, float]
"""How much of each effect a model has. It has none of those that are left out."""

EFFECTS_FILE = Path(__file__).with_name("effects.json")
_UNKNOWN_BACKBONE = Belief(-0.2, 0.3)
"""For a backbone of the catalogue that `effects.json` lacks."""
EFFECTS = dict.fromkeys(CATALOGUE, _UNKNOWN_BACKBONE) | {
    name: Belief(effect["mean"], effect["deviation"]) for name, effect in json.loads(EFFECTS_FILE.read_text()).items()
}
MIXING = 5
"""Backbones under one head have the error (sum of error ** -MIXING) ** (-1 / MIXING). Two equal ones gain an eighth."""

# The values to which terms are relative. After changing one, fit `effects.json` again.
_USUAL_SIDE = 224
_USUAL_ZOOM = 1.5
_USUAL_SHRINKAGE = 0.6
_USUAL_EPOCHS = 3
_LIVE_RATE = 2e-3
"""The usual learning rate where the tuned blocks' normalisation follows each batch."""
_FOLDED_RATE = 1.5e-4
"""The usual learning rate where its statistics are frozen."""

_ENOUGH_DEPTH = 0.4
"""The share of a backbone's blocks beyond which tuning more of them gains little."""
_FOLDED_WORTH = 0.55
"""What tuning gains with frozen statistics, as a share of what it gains with live ones."""
_TUNING_SAMPLES_POWER = 0.4
"""Tuning needs samples more than a solved head does: its gain goes with this power of the share that it learns from."""
_COPIES_WORTH = 0.4
"""What a solved head gains by learning from mirrored copies, as a share of what it gains by also averaging them."""
_SCRATCH_TUNING = 0.5
"""How much of fine-tuning's effect a network from scratch has: both gain where the features do not suit the data."""

# The expected gain of fine-tuning, in `tuning_effects`.
_BREAK_EVEN_MISTAKES = 13
"""With so many mistakes among each class's training samples, fine-tuning gains nothing."""
_GAIN_SLOPE = 0.55
"""The gain for each factor of e in those mistakes."""
_UNSUITED_ERROR = 0.25
"""Below this error rate the frozen features suit the data, and the gain shrinks."""
_LEAST_GAIN = -0.1
_MOST_GAIN = 1.1
_LEAST_LENGTH_WORTH = 0.25
"""The least share of the effect of a longer tuning that is expected, however little tuning gains."""


def backbone_terms(backbone: ChosenBackbone, recipe: Recipe, share: float, *, on_sound: bool = False) -> Terms:
    """The terms of one backbone, which learns from `share` of the training samples."""
    is_speech_model = is_for_speech(backbone.name)
    coarseness = 0.0
    if not is_speech_model:
        coarseness = math.log(_USUAL_SIDE / backbone.whole.side)
    zoom = math.log(backbone.zoom) / math.log(_USUAL_ZOOM)
    all_blocks = BlockRange(backbone.architecture, backbone.whole.side, covariance=backbone.whole.covariance)
    shortening = math.log(all_blocks.size.parameter_count / backbone.whole.size.parameter_count)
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
        "speech": float(is_speech_model),
        "picture of sound": float(on_sound and not is_speech_model),
    }
    if backbone.fine_tune:
        terms |= _tuning_terms(backbone, recipe, share)
    if backbone.pooling == "covariance":
        # Tuned blocks learn for themselves the textures that the covariance would add.
        terms["covariance"] = 1 - terms.get("tuning", 0.0)
    return terms


def _tuning_terms(backbone: ChosenBackbone, recipe: Recipe, share: float) -> Terms:
    depth = 1 - backbone.tuned.start / backbone.block_count
    # How much of a full fine-tuning's gain this one can have, up to 1.
    extent = min(depth / _ENOUGH_DEPTH, 1)
    usual_rate = _LIVE_RATE
    if not backbone.has_live_norms:
        extent *= _FOLDED_WORTH
        usual_rate = _FOLDED_RATE
    extent *= share**_TUNING_SAMPLES_POWER
    rate = math.log(recipe.optimizer.learning_rate / usual_rate)
    terms = {
        "tuning": extent,
        "tuning depth": math.log(depth / _ENOUGH_DEPTH),
        "tuning length": extent * math.log(recipe.epochs / _USUAL_EPOCHS),
        "few epochs": extent * (1 / recipe.epochs - 1 / _USUAL_EPOCHS),
        "rate": rate,
        "rate squared": rate**2,
    }
    if any(recipe.augmentation.model_dump(exclude={"flip"}).values()):
        terms["other augmentation"] = _repetition(recipe)
    return terms


def flip_terms(model: Pretrained, recipe: Recipe) -> Terms:
    """The terms of mirror images. They help as samples to learn from, and once more when predictions are averaged."""
    terms = {}
    for direction in ("horizontal", "vertical"):
        is_copied = direction in model.head.flips
        amount = 0.0
        if model.is_solved and is_copied:
            amount = _COPIES_WORTH
        elif not model.is_solved and (is_copied or direction in recipe.augmentation.flip):
            amount = _repetition(recipe)
        if is_copied and model.head.average_flips:
            amount += 1 - _COPIES_WORTH
        terms[f"{direction} flip"] = amount
    return terms


def teacher_terms(model: Pretrained, recipe: Recipe, unlabelled_share: float) -> Terms:
    """The terms of a teacher, which grow with its lead over its student.

    It helps through the unlabelled pictures that it labels, and through its answers in a long fine-tuning.
    `unlabelled_share` is the number of those pictures over that of the training samples.
    """
    if model.taught_by is None:
        return {}

    def frozen_log_error(backbone: ChosenBackbone) -> float:
        terms = backbone_terms(backbone.model_copy(update={"fine_tune": 0}), recipe, 1.0)
        return sum(EFFECTS[name].mean * amount for name, amount in terms.items())

    lead = min(map(frozen_log_error, model.backbones)) - frozen_log_error(model.taught_by)
    terms = {"teacher's labels": lead * unlabelled_share / (1 + unlabelled_share)}
    if not model.is_solved:
        terms["teacher's answers"] = lead * _repetition(recipe)
    return terms


def _repetition(recipe: Recipe) -> float:
    """Grows with the epochs, since augmentation and a teacher pay only once the samples have been seen a few times."""
    return math.log(1 + recipe.epochs / _USUAL_EPOCHS)


def head_terms(head: Head, share: float) -> Terms:
    """The terms of a head that learns from `share` of the training samples, and the data set's own difficulty."""
    shrinkage = math.log(head.shrinkage / _USUAL_SHRINKAGE)
    return {
        "difficulty": 1.0,
        "fewer samples": -math.log(share),
        "shrinkage": shrinkage,
        "shrinkage squared": shrinkage**2,
        "head trained by gradient": float(bool(head.units or head.dropout)),
    }


def scratch_terms(progress: float) -> Terms:
    """The terms of a network from scratch that has had the share `progress` of its epochs."""
    return {"difficulty": 1.0, "from scratch": 1.0, "tuning": _SCRATCH_TUNING, "cut short": -math.log(progress)}


def tuning_effects(error: float, samples_in_a_class: float) -> dict[str, float]:
    """The prior means of fine-tuning's effects, given the error rate of frozen features.

    Fine-tuning gains where those features get many of each class's samples wrong, and less where they already suit the
    data. The more it gains, the more a longer one does.
    """
    gain = _GAIN_SLOPE * math.log(error * samples_in_a_class / _BREAK_EVEN_MISTAKES)
    gain *= min(math.sqrt(error / _UNSUITED_ERROR), 1)
    gain = min(max(gain, _LEAST_GAIN), _MOST_GAIN)
    return {
        "tuning": -gain,
        "tuning length": EFFECTS["tuning length"].mean * max(gain / _MOST_GAIN, _LEAST_LENGTH_WORTH),
    }

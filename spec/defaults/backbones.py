"""The space for photos or sound with no `model`: pretrained backbones, and a template from scratch beside them."""

import math
from typing import Any

from cnntune.spec.backbones.block_range import BlockRange
from cnntune.spec.backbones.catalogue import CATALOGUE, is_for_speech
from cnntune.spec.backbones.compiling import SOLVED_KEYS
from cnntune.spec.backbones.source import takes
from cnntune.spec.defaults import deployment, templates
from cnntune.spec.defaults.preparation import FOR_SPEECH, searches_sound
from cnntune.spec.sections.audio import WHISPER_RATE, Spectrogram
from cnntune.spec.sections.dataset import BACKBONE_SIDE, DatasetInfo
from cnntune.spec.sections.search import SearchSpec

_QUICK = ("mobilenet_v3_large", "mobilenet_v3_small")
"""The backbones for a first model. Only the first of these that is within the limits is offered."""
_STRONG = ("convnext_tiny", "dinov2_small")
_SPEECH = ("whisper_tiny", "whisper_base")
_LARGE = ("dinov2_base", "siglip_base")
"""These join where the spec requires a GPU, or has at least `_MINUTES_FOR_LARGE`."""
_MINUTES_FOR_LARGE = 60
_RESOLUTIONS = (64, 96, 128, 160, 192, 224)
_FINER = {"convnext_tiny": (112, 144, 176, 256, 288), "dinov2_small": (112, 140), "mobilenet_v3_large": (288,)}
"""Further resolutions for single backbones."""
_SHARES = (0.005, 0.02, 0.05, 0.1, 0.25, 0.5)
"""The parts of a large training set that a head may be solved on, which saves computing the other features."""
_FEWEST_IN_A_SHARE = 700
_OTHER_HEAD_VALUES = 3
"""Beside a weight for each output, a head is allowed so many numbers for each feature, such as its mean and spread."""
_ZOOMS = [1, 1.25, 1.5, 2]
_NEARLY_SQUARE = 0.1
"""Up to this logarithm of the width over the height, cropping to a square is much like stretching to one."""
_LEAST_COLOUR_SIDE, _LEAST_GREY_SIDE = 32, 64
"""On smaller pictures, such as digits, a small network from scratch is as good and far quicker."""
_MOST_ENLARGEMENT = 4
"""No resolution is offered that is over so many times the pictures' own size."""
_USUAL_ASPECT = 1.5
"""A photo up to so oblong is read at its shorter side. A larger square takes longer to make, and scores no better."""


def default_backbones(spec: SearchSpec, info: DatasetInfo) -> list[str]:
    """The backbones to search. Empty unless the spec leaves the model to cnntune, and its data and limits suit them."""
    if not takes(info) or not (_asks_for_default_space(spec) or _suit_backbones(spec, info)):
        return []
    search = spec.search
    if search.deploy and deployment.is_for_device(spec, info):
        offered = list(deployment.FOR_DEVICES)
        if not search.deploy.integer:
            offered += _STRONG
        return deployment.fitting_backbones(offered, spec, info)

    quick = next((name for name in _QUICK if _is_within_limits(name, spec, info)), None)
    if quick is None:
        return []
    if searches_sound(spec, info):
        others = [*_speech_backbones(info), _STRONG[0]]
    elif search.require_gpu or (search.max_minutes or 0) >= _MINUTES_FOR_LARGE:
        others = [*_STRONG, *_LARGE]
    else:
        others = list(_STRONG)
    return [quick, *(name for name in others if _is_within_limits(name, spec, info))]


def _asks_for_default_space(spec: SearchSpec) -> bool:
    """Whether the spec says `backbone: auto` and little else. With more, that means a choice among the catalogue."""
    if spec.model is None or spec.model.model_dump(exclude_none=True) != {"backbone": "auto"}:
        return False
    return not (_sets_training(spec) or spec.search.algorithm != "auto" or spec.search.start_with)


def _sets_training(spec: SearchSpec) -> bool:
    """`class_weights` does not count, since it is filled in for data with rare classes."""
    return bool(spec.training.keys() - {"class_weights"})


def _is_within_limits(name: str, spec: SearchSpec, info: DatasetInfo) -> bool:
    """Whether the backbone with a head, at its smallest input, is within `max_parameters` and `max_flops`."""
    if is_for_speech(name):
        size = BlockRange(name, _frames(info)).size
    else:
        size = BlockRange(name, CATALOGUE[name].side(_RESOLUTIONS[0])).size
    head_weights = size.width * (info.outputs + _OTHER_HEAD_VALUES)
    most_parameters = spec.search.max_parameters or math.inf
    most_flops = spec.search.max_flops or math.inf
    return size.parameter_count + head_weights <= most_parameters and size.flops + 2 * head_weights <= most_flops


def _speech_backbones(info: DatasetInfo) -> list[str]:
    """Whisper's encoders, unless the clips have sound above what it hears, or are longer than it takes."""
    assert info.audio
    is_heard = info.audio.sample_rate <= WHISPER_RATE
    return [name for name in _SPEECH if is_heard and _frames(info) <= CATALOGUE[name].most_frames]


def _frames(info: DatasetInfo) -> int:
    """The length of a clip in frames of Whisper's spectrogram."""
    assert info.audio
    return Spectrogram.whispers(info.audio.sample_rate).frames(info.audio.length)


def _suit_backbones(spec: SearchSpec, info: DatasetInfo) -> bool:
    """Whether a spec with no `model` gets backbones for this data."""
    # Evolution cannot train a backbone, so asking for it asks for a small network.
    if spec.model or spec.search.from_scratch or spec.training.get("method") == "genetic":
        return False
    if searches_sound(spec, info):
        return spec.search.algorithm == "auto" and not _sets_training(spec)
    if info.kind != "images" or spec.training.get("callbacks"):
        return False
    if info.shape[2] == 3:
        return min(info.shape[:2]) >= _LEAST_COLOUR_SIDE
    return min(info.shape[:2]) >= _LEAST_GREY_SIDE


def image_size(info: DatasetInfo, resolution: int = BACKBONE_SIDE) -> tuple[int, int]:
    """The size to read photos at, once for all resolutions up to `resolution`. It has no more pixels than they have."""
    packed_side = info.shape[0]
    if not info.photo_side or info.photo_side <= packed_side:
        return packed_side, packed_side
    own_side = info.photo_side
    if info.options.fit != "crop":
        # Squeezed to its shorter side, a long strip would lose most of its detail.
        aspect = info.photo_aspect or 1
        own_side = int(own_side * math.sqrt(max(1, max(aspect, 1 / aspect) / _USUAL_ASPECT)))
    side = min(resolution, own_side)
    if info.reduced_to and resolution >= BACKBONE_SIDE:
        # The large files are kept at this size, and any other would need a second pass over them.
        side = max(side, BACKBONE_SIDE)
    return side, side


def with_backbones(document: dict[str, Any], spec: SearchSpec, info: DatasetInfo, names: list[str]) -> dict[str, Any]:
    """The spec's document, with a `model` and a `training` that search the named backbones."""
    largest = max(_MOST_ENLARGEMENT * min(info.shape[:2]), _RESOLUTIONS[1])
    if spec.search.algorithm != "auto" or spec.has_pipeline:
        return {**document, **_plain_space(spec, info, names, largest), "dataset": _unscaled(document["dataset"])}
    shared = _shared_choices(info)
    model: dict[str, Any] = {
        "backbone": _backbone_sections(spec, info, names, shared, largest),
        "head": _head_section(spec, info),
    }
    if not spec.model:
        model["scratch"] = _scratch(document, spec, info)
    if deployment.has_teacher(spec, info):
        model["teacher"] = deployment.teacher_section(shared, largest)
    training = _fine_tuning(info) | spec.training
    if searches_sound(spec, info):
        if any(map(is_for_speech, names)):
            training["preparation"] = FOR_SPEECH
        else:
            training["preparation"] = {"spectrogram": "log_mel"}
    return {**document, "model": model, "training": training}


def _shared_choices(info: DatasetInfo) -> dict[str, list[Any]]:
    """The values of the keys that are the same for all of a model's backbones."""
    shared: dict[str, list[Any]] = {"fine_tune": [0, 3, 6, 9, "all"], "zoom": [1]}
    if info.kind == "images":
        shared["zoom"] = _ZOOMS
        if abs(math.log(info.aspect)) > _NEARLY_SQUARE:
            shared["fit"] = ["stretch", "crop"]
    return shared


def _backbone_sections(
    spec: SearchSpec, info: DatasetInfo, names: list[str], shared: dict[str, list[Any]], largest: int
) -> list[dict[str, Any]]:
    is_for_device = deployment.is_for_device(spec, info)
    sections: list[dict[str, Any]] = []
    for name in names:
        section: dict[str, Any] = {"name": name, "resolution": {"values": _resolutions(name, largest), "name": name}}
        # The first backbone declares the shared parameters, and the others refer to them.
        for key, values in shared.items():
            if sections:
                section[key] = {"ref": key}
            else:
                section[key] = {"values": values, "name": key}
        if is_for_device:
            section["blocks"] = {"values": deployment.fitting_lengths(name, spec, info), "name": f"{name}_blocks"}
        section["batch_norm"] = "live"
        sections.append(section)
    if not is_for_device:
        # Only for the quick backbone: another pooling means computing the features again.
        sections[0]["pooling"] = {"values": ["mean", "covariance"], "name": "pooling"}
    return sections


def _resolutions(name: str, largest: int) -> list[int]:
    """0 leaves the backbone out of the model. One for speech has no resolution, and is only switched on with 1."""
    if is_for_speech(name):
        return [0, 1]
    offered = (*_RESOLUTIONS, *_FINER.get(name, ()))
    return [0, *sorted({CATALOGUE[name].side(side) for side in offered if side <= largest})]


def _head_section(spec: SearchSpec, info: DatasetInfo) -> dict[str, Any]:
    shares = [share for share in _SHARES if share * info.samples >= _FEWEST_IN_A_SHARE]
    head: dict[str, Any] = {
        "shrinkage": {"min": 0.05, "max": 5, "log": True, "name": "shrinkage"},
        "share": {"values": [*shares, 1], "name": "share"},
    }
    if info.kind != "images":
        return head
    head["flips"] = {"values": ["none", "horizontal", "horizontal_and_vertical"], "name": "flips"}
    if deployment.is_for_device(spec, info):
        # Averaging runs the backbone once more for each flip.
        head["average_flips"] = False
    else:
        head["average_flips"] = {"values": [True, False], "name": "average_flips"}
    return head


def _plain_space(spec: SearchSpec, info: DatasetInfo, names: list[str], largest: int) -> dict[str, Any]:
    """For an algorithm that knows nothing of backbones: one at a time, and fine-tuned if the spec says how to train."""
    sides = [side for side in _RESOLUTIONS[1::2] if side <= largest]
    backbone: dict[str, Any] = {"name": {"values": names}, "resolution": {"values": sides}}
    if deployment.is_for_device(spec, info):
        lengths = [deployment.fitting_lengths(name, spec, info)[0] for name in names]
        backbone["blocks"] = {"values": list(dict.fromkeys(lengths))}
    model = {"backbone": backbone, "head": {"shrinkage": {"values": [0.1, 0.4, 1.5]}}}
    if not spec.training.keys() - set(SOLVED_KEYS):
        return {"model": model}
    backbone |= {"fine_tune": {"values": [0, 6]}, "batch_norm": "live"}
    return {"model": model, "training": _fine_tuning(info) | spec.training}


def _unscaled(section: dict[str, Any]) -> dict[str, Any]:
    """The `dataset` section without `scale`, which is for networks from scratch. Backbones do their own scaling."""
    return {key: value for key, value in section.items() if key != "scale"}


def _scratch(document: dict[str, Any], spec: SearchSpec, info: DatasetInfo) -> dict[str, Any]:
    """The template for the picture size that the budget affords, behind the pooling that gives that size."""
    pool = 1
    if not info.audio:
        affordable_side, _ = templates.image_size(spec, info)
        pool = max(round(min(info.shape[:2]) / affordable_side), 1)
    small = info.model_copy(update={"shape": (info.shape[0] // pool, info.shape[1] // pool, info.shape[2])})
    chosen = templates.with_template(document, spec, small)
    layers = chosen["model"]["layers"]
    if pool > 1:
        layers = [{"type": "AveragePooling2D", "pool_size": pool}, *layers]
    return {"layers": layers, "training": chosen["training"]}


def _fine_tuning(info: DatasetInfo) -> dict[str, Any]:
    """The searched `training` section for fine-tuning."""
    # The low rates are for backbones that have no batch normalisation to keep a high one in check.
    rates = {"values": [1e-4, 2e-4, 1e-3, 2e-3, 4e-3], "name": "tuning_rate"}
    recipe: dict[str, Any] = {
        "epochs": {"values": [2, 3, 4, 6, 8, 12, 20, 30], "name": "tuning_epochs"},
        "optimizer": {"type": "AdamW", "learning_rate": rates, "weight_decay": 0.01},
        "schedule": {"type": "cosine", "warmup_epochs": 0.5},
    }
    if info.rules.is_exclusive and info.kind == "images":
        crops = {"values": [0, 0.3], "name": "tuning_crop"}
        recipe |= {"label_smoothing": 0.1, "augmentation": {"crop": crops}}
    return recipe

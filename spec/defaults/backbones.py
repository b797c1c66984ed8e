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
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import SearchSpec

_QUICK = ("mobilenet_v3_large", "mobilenet_v3_small")
_STRONG = ("convnext_tiny", "dinov2_small")
_SPEECH = ("whisper_tiny", "whisper_base")
_LARGE, _MINUTES_FOR_LARGE = ("dinov2_base", "siglip_base"), 60
"""These join where the spec requires a GPU, or has this much time."""
_RESOLUTIONS = (64, 96, 128, 160, 192, 224)
_FINER = {"convnext_tiny": (112, 144, 176, 256, 288), "dinov2_small": (112, 140), "mobilenet_v3_large": (288,)}
_SHARES, _FEWEST_IN_A_SHARE = (0.005, 0.02, 0.05, 0.1, 0.25, 0.5), 700
_ZOOMS = [1, 1.25, 1.5, 2]
_NEARLY_SQUARE = 0.1
"""In the logarithm of the width over the height."""
_LEAST_COLOUR_SIDE, _LEAST_GREY_SIDE = 32, 64
"""On smaller pictures, such as digits, a small network from scratch is as good and far quicker."""
_MOST_ENLARGEMENT = 4
_PHOTOS_A_MINUTE = 10_000
"""A budget for more photos than this is spent on small ones."""


def default_backbones(spec: SearchSpec, info: DatasetInfo) -> list[str]:
    """Empty unless the spec leaves the model to cnntune, and its pictures and limits suit backbones."""
    search = spec.search
    is_asked = spec.model is not None and spec.model.model_dump(exclude_none=True) == {"backbone": "auto"}
    # With these, `backbone: auto` means a plain choice among the whole catalogue.
    is_steered = spec.training.keys() - {"class_weights"} or search.algorithm != "auto" or search.start_with
    if not takes(info) or not ((is_asked and not is_steered) or _suit_backbones(spec, info)):
        return []

    if search.deploy and deployment.is_for_device(spec, info):
        offered = deployment.FOR_DEVICES + (() if search.deploy.integer else _STRONG)
        return [name for name in offered if deployment.fitting_lengths(name, spec, info)]

    def is_allowed(name: str) -> bool:
        side = _frames(info) if is_for_speech(name) else CATALOGUE[name].side(_RESOLUTIONS[0])
        size = BlockRange(name, side).size
        head = size.width * (info.outputs + 3)
        limits = ((size.parameter_count + head, search.max_parameters), (size.flops + 2 * head, search.max_flops))
        return all(amount <= (limit or amount) for amount, limit in limits)

    quick = list(filter(is_allowed, _QUICK))[:1]
    if searches_sound(spec, info):
        return quick and [*quick, *filter(is_allowed, [*_speech_backbones(info), _STRONG[0]])]
    has_means = search.require_gpu or (search.max_minutes or 0) >= _MINUTES_FOR_LARGE
    return quick and [*quick, *filter(is_allowed, _STRONG + _LARGE if has_means else _STRONG)]


def _speech_backbones(info: DatasetInfo) -> list[str]:
    """None for clips with sound above what Whisper hears, or longer than it takes."""
    assert info.audio
    is_heard = info.audio.sample_rate <= WHISPER_RATE
    return [name for name in _SPEECH if is_heard and _frames(info) <= CATALOGUE[name].most_frames]


def _frames(info: DatasetInfo) -> int:
    assert info.audio
    return Spectrogram.whispers(info.audio.sample_rate).frames(info.audio.length)


def _suit_backbones(spec: SearchSpec, info: DatasetInfo) -> bool:
    # Evolution cannot train a backbone, so asking for it asks for a small network.
    if spec.model or spec.search.from_scratch or spec.training.get("method") == "genetic":
        return False
    if searches_sound(spec, info):
        return spec.search.algorithm == "auto" and not spec.training.keys() - {"class_weights"}
    if info.kind != "images" or spec.training.get("callbacks"):
        return False
    return min(info.shape[:2]) >= (_LEAST_COLOUR_SIDE if info.shape[2] == 3 else _LEAST_GREY_SIDE)


def image_size(spec: SearchSpec, info: DatasetInfo, resolution: int = _RESOLUTIONS[-1]) -> tuple[int, int]:
    """What photos are packed at, once for all resolutions up to `resolution`."""
    photo_side = info.photo_side or info.shape[0]
    is_hurried = not spec.model and info.samples > _PHOTOS_A_MINUTE * (
        spec.search.max_minutes or templates.USUAL_MINUTES
    )
    side = min(resolution, 128 if is_hurried else 2 * photo_side) if photo_side > info.shape[0] else info.shape[0]
    return side, side


def with_backbones(document: dict[str, Any], spec: SearchSpec, info: DatasetInfo, names: list[str]) -> dict[str, Any]:
    largest = max(_MOST_ENLARGEMENT * min(info.shape[:2]), _RESOLUTIONS[1])
    if spec.search.algorithm != "auto" or spec.has_pipeline:
        return {**document, **_plain_space(spec, info, names, largest), "dataset": _unscaled(document["dataset"])}
    shared: dict[str, list[Any]] = {"fine_tune": [0, 3, 6, 9, "all"], "zoom": _ZOOMS if info.kind == "images" else [1]}
    if info.kind == "images" and abs(math.log(info.aspect)) > _NEARLY_SQUARE:
        shared["fit"] = ["stretch", "crop"]
    backbones: list[dict[str, Any]] = []
    is_for_device = deployment.is_for_device(spec, info)
    for name in names:
        sides = {CATALOGUE[name].side(side) for side in (*_RESOLUTIONS, *_FINER.get(name, ())) if side <= largest}
        resolution = {"values": [0, *([1] if is_for_speech(name) else sorted(sides))], "name": name}
        # The first backbone declares these, and the others follow it.
        rest = {key: {"ref": key} if backbones else {"values": values, "name": key} for key, values in shared.items()}
        if is_for_device:
            rest["blocks"] = {"values": deployment.fitting_lengths(name, spec, info), "name": f"{name}_blocks"}
        backbones.append({"name": name, "resolution": resolution, **rest, "batch_norm": "live"})
    if not is_for_device:
        # On the others, it would cost their slow features again.
        backbones[0]["pooling"] = {"values": ["mean", "covariance"], "name": "pooling"}
    shares = [share for share in _SHARES if share * info.samples >= _FEWEST_IN_A_SHARE]
    head = {
        "shrinkage": {"min": 0.05, "max": 5, "log": True, "name": "shrinkage"},
        "share": {"values": [*shares, 1], "name": "share"},
    }
    if info.kind == "images":
        head["flips"] = {"values": ["none", "horizontal", "horizontal_and_vertical"], "name": "flips"}
        head["average_flips"] = False if is_for_device else {"values": [True, False], "name": "average_flips"}
    model = {"backbone": backbones, "head": head} | ({} if spec.model else {"scratch": _scratch(document, spec, info)})
    if deployment.has_teacher(spec, info):
        model["teacher"] = deployment.teacher_section(shared, largest)
    training = _tuning(info) | spec.training
    if searches_sound(spec, info):
        training["preparation"] = FOR_SPEECH if any(map(is_for_speech, names)) else {"spectrogram": "log_mel"}
    return {**document, "model": model, "training": training}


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
    return {"model": model, "training": _tuning(info) | spec.training}


def _unscaled(section: dict[str, Any]) -> dict[str, Any]:
    """`dataset.scale` is meant for networks from scratch. Pretrained weights bring their own scaling."""
    return {key: value for key, value in section.items() if key != "scale"}


def _scratch(document: dict[str, Any], spec: SearchSpec, info: DatasetInfo) -> dict[str, Any]:
    """The template for the picture size that the budget affords, behind the pooling that gives that size."""
    pool = 1 if info.audio else max(round(min(info.shape[:2]) / templates.image_size(spec, info)[0]), 1)
    small = info.model_copy(update={"shape": (info.shape[0] // pool, info.shape[1] // pool, info.shape[2])})
    chosen = templates.with_template(document, spec, small)
    pooling = [{"type": "AveragePooling2D", "pool_size": pool}] if pool > 1 else []
    return {"layers": [*pooling, *chosen["model"]["layers"]], "training": chosen["training"]}


def _tuning(info: DatasetInfo) -> dict[str, Any]:
    """The low rates are for backbones that have no batch normalisation to keep a high one in check."""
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

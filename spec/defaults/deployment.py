"""What `search.deploy` changes in the default space for photos: backbones that fit the file, and a teacher."""

import math
from typing import Any

from cnntune.spec.backbones.block_range import BlockRange
from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.sections import Pretrained
from cnntune.spec.backbones.shortening import FEWEST_BLOCKS
from cnntune.spec.backbones.source import pretrained_size
from cnntune.spec.footprint import FASTEST_PACE, predict_footprint
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import SearchSpec

FOR_DEVICES = ("mobilenet_v3_large", "efficientnet_b0", "mobilenet_v3_small")
"""Backbones made for phones. Runtimes have integer kernels for all of their operations, unlike the others'."""
_HURT_BY_ROUNDING = "mobilenet_v3_small"
"""It can win on validation and then lose ten points as integers, and converting the next best outlasts the budget."""
TEACHER = "convnext_tiny"
_TEACHER_RESOLUTIONS = (96, 128, 160)
_SMALLEST_RESOLUTION = 64
_MOST_LENGTHS = 3
"""How many lengths of one backbone are searched."""
_MOST_SHARE_OF_LONGER = 0.65
"""Each length has at most this share of the weights of the one before, so that they really differ."""


def is_for_device(spec: SearchSpec, info: DatasetInfo) -> bool:
    """Whether the search is for photos, and `search.deploy` has a say in which model wins."""
    deploy = spec.search.deploy
    return deploy is not None and deploy.is_selective and info.kind == "images"


def has_teacher(spec: SearchSpec, info: DatasetInfo) -> bool:
    """Whether the default space would have a teacher: a large backbone that the delivered model learns from."""
    deploy = spec.search.deploy
    is_auto = spec.search.algorithm == "auto" and not spec.has_pipeline
    return deploy is not None and deploy.teacher and is_auto and is_for_device(spec, info)


def fitting_backbones(offered: list[str], spec: SearchSpec, info: DatasetInfo) -> list[str]:
    """Those that may be within the limits. For integers, one that rounding hurts is kept only if no other fits."""
    deploy = spec.search.deploy
    assert deploy is not None
    fitting = [name for name in offered if fitting_lengths(name, spec, info)]
    if deploy.integer and len(fitting) > 1:
        return [name for name in fitting if name != _HURT_BY_ROUNDING]
    return fitting


def fitting_lengths(name: str, spec: SearchSpec, info: DatasetInfo) -> list[int | str]:
    """The values of the backbone's `blocks` that may be within the limits, the longest first."""
    deploy = spec.search.deploy
    assert deploy is not None
    block_count = len(CATALOGUE[name].blocks)
    most_weights = spec.search.max_parameters or math.inf
    most_flops = spec.search.max_flops or math.inf
    lengths: list[int | str] = []
    for length in range(block_count, FEWEST_BLOCKS - 1, -1):
        backbone = {"name": name, "resolution": _SMALLEST_RESOLUTION, "blocks": length}
        size = pretrained_size(Pretrained.model_validate({"backbone": [backbone]}), info)
        is_over_limit = deploy.exceeded_limit(*predict_footprint(size, deploy, FASTEST_PACE))
        if is_over_limit or size.parameter_count > most_weights or size.flops > most_flops:
            continue
        if length == block_count:
            lengths.append("all")
            blocks = BlockRange(name, _SMALLEST_RESOLUTION)
        else:
            lengths.append(length)
            blocks = BlockRange(name, _SMALLEST_RESOLUTION, length=length)
        most_weights = _MOST_SHARE_OF_LONGER * blocks.size.parameter_count
    if name in FOR_DEVICES:
        return lengths[:_MOST_LENGTHS]
    # The other backbones are offered whole, or not at all.
    return [length for length in lengths if length == "all"]


def teacher_section(shared: dict[str, Any], largest: int) -> dict[str, Any]:
    """The `model.teacher` section. The teacher sees the same part of each picture as the student does."""
    sides = [side for side in _TEACHER_RESOLUTIONS if side <= largest]
    same_framing: dict[str, Any] = {key: {"ref": key} for key in ("zoom", "fit") if key in shared}
    return {"name": TEACHER, "resolution": {"values": [0, *sides], "name": "teacher"}, **same_framing}

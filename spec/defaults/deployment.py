"""What `search.deploy` changes in the default space for photos: backbones that fit the file, and a teacher."""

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
"""Made for phones. Runtimes have integer kernels for all of their operations, which the others lack."""
TEACHER = "convnext_tiny"
_TEACHER_RESOLUTIONS = (96, 128, 160)
_SMALLEST_RESOLUTION = 64
_CUTS, _SHORTER = 3, 0.65
"""So many lengths of a backbone are searched, each with at most this share of the weights of the one before."""


def is_for_device(spec: SearchSpec, info: DatasetInfo) -> bool:
    deploy = spec.search.deploy
    return deploy is not None and deploy.is_selective and info.kind == "images"


def has_teacher(spec: SearchSpec, info: DatasetInfo) -> bool:
    """Whether the default space would have one."""
    deploy, is_auto = spec.search.deploy, spec.search.algorithm == "auto" and not spec.has_pipeline
    return deploy is not None and deploy.teacher and is_auto and is_for_device(spec, info)


def fitting_lengths(name: str, spec: SearchSpec, info: DatasetInfo) -> list[int | str]:
    """Values for the backbone's `blocks`, the longest that may be within the limits first. Empty if none may."""
    deploy, every = spec.search.deploy, len(CATALOGUE[name].blocks)
    assert deploy is not None
    lengths: list[int | str] = []
    most_weights = float(spec.search.max_parameters or "inf")
    for length in range(every, FEWEST_BLOCKS - 1, -1):
        backbone = {"name": name, "resolution": _SMALLEST_RESOLUTION, "blocks": length}
        size = pretrained_size(Pretrained.model_validate({"backbone": [backbone]}), info)
        is_within = not deploy.exceeded_limit(*predict_footprint(size, deploy, FASTEST_PACE))
        if is_within and size.parameter_count <= most_weights and size.flops <= (spec.search.max_flops or size.flops):
            lengths.append("all" if length == every else length)
            most_weights = (
                _SHORTER * BlockRange(name, _SMALLEST_RESOLUTION, length=length % every or None).size.parameter_count
            )
    return lengths[: _CUTS if name in FOR_DEVICES else int("all" in lengths)]


def teacher_section(shared: dict[str, Any], largest: int) -> dict[str, Any]:
    """It sees the part of each picture that the student does."""
    sides = [side for side in _TEACHER_RESOLUTIONS if side <= largest]
    same_framing: dict[str, Any] = {key: {"ref": key} for key in ("zoom", "fit") if key in shared}
    return {"name": TEACHER, "resolution": {"values": [0, *sides], "name": "teacher"}, **same_framing}

"""Spaces and recipes for a spec with no model."""

from typing import Any

from cnntune.spec.dataset import DatasetInfo
from cnntune.spec.search import SearchSpec


def with_template(document: dict[str, Any], spec: SearchSpec, info: DatasetInfo) -> dict[str, Any]:
    rank = 2 if len(info.shape) == 3 else 1
    block = [
        {
            "type": f"Conv{rank}D",
            "filters": {"values": [16, 32, 64]},
            "kernel_size": 3,
            "padding": "same",
            "activation": "relu",
        },
        {"type": f"MaxPooling{rank}D"},
    ]
    return {**document, "model": {"layers": [{"repeat": {"min": 1, "max": 3}, "layers": block}]}}

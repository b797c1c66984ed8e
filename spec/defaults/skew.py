"""The objective, loss and decision for data in which some classes or tags are rare."""

from typing import Any

from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import SearchSpec, parse_spec

_SKEW = 5
"""From this ratio of the commonest class to the rarest, accuracy hardly notices the rarest."""
_RARE_TAG = 0.05
"""A tag on a smaller share of the samples seldom reaches a probability of a half, and needs its own threshold."""


def is_skewed(info: DatasetInfo) -> bool:
    """Whether always answering one class is right most of the time, while another class is rare."""
    counts = list(filter(None, info.classes.values()))
    return info.rules.is_exclusive and max(counts) >= max(_SKEW * min(counts), info.samples / 2)


def for_rare_classes(spec: SearchSpec, info: DatasetInfo) -> SearchSpec:
    """The spec with an objective, a threshold and class weights that suit rare classes or tags.

    A spec that names its objective, or a target for the usual one, has said what matters, and is left alone.
    """
    if spec.search.objective or spec.search.target is not None:
        return spec
    search: dict[str, Any] = {}
    training = {}
    if is_skewed(info) and info.positive_class:
        search = {"objective": "val_average_precision", "threshold": "balanced"}
    elif is_skewed(info):
        search = {"objective": "val_balanced_accuracy"}
    elif info.rules.is_independent and min(filter(None, info.classes.values())) < _RARE_TAG * info.samples:
        search = {"threshold": "f1"}
    has_own_loss = spec.may_have_own_loss or "focal_gamma" in spec.training or spec.training.get("method") == "genetic"
    if is_skewed(info) and not has_own_loss:
        training = {"class_weights": "balanced"}
    if not search:
        return spec
    document = spec.document()
    return parse_spec({**document, "search": search | document.get("search", {}), "training": training | spec.training})

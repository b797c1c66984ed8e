"""Says in words what a pretrained model is."""

from cnntune.spec.backbones.catalogue import CATALOGUE, is_for_speech
from cnntune.spec.backbones.sections import ChosenBackbone, Pretrained

FROM_SCRATCH = "Training from scratch."
"""Starts the warning of a search that could not have the pretrained weights it would have used."""


def describe_backbones(model: Pretrained) -> str:
    """A noun phrase, with no capital and no full stop of its own.

    >>> describe_backbones(Pretrained(backbone=[{"name": "resnet18", "resolution": 160}], head={"share": 0.25}))
    'a linear head on pretrained ResNet-18 at 160 pixels, which learned from 25% of the training samples'
    """
    head = "a linear head"
    if model.head.units:
        head = f"a head with a hidden layer of {model.head.units:,} units"
    *others, backbones = map(_backbone, model.backbones)
    if others:
        backbones = f"{', '.join(others)} and {backbones}"
    description = f"{head} on pretrained {backbones}"
    if len(model.head.averaged_mirrors) > 1:
        description += f", averaged over {len(model.head.mirrors)} mirror images"
    elif len(model.head.mirrors) > 1:
        description += ", with mirrored copies in training"
    if model.taught_by:
        description += f", taught by {_backbone(model.taught_by)}"
    if model.head.share < 1:
        description += f", which learned from {100 * model.head.share:g}% of the training samples"
    return description


def _backbone(backbone: ChosenBackbone) -> str:
    words: str = CATALOGUE[backbone.architecture].title
    if not is_for_speech(backbone.name):
        words += f" at {backbone.whole.side} pixels"
    if remarks := _remarks(backbone):
        words += f" ({', '.join(remarks)})"
    return words


def _remarks(backbone: ChosenBackbone) -> list[str]:
    """A phrase for each option that is not the default."""
    remarks = []
    if backbone.is_cut_short:
        remarks.append(f"its first {backbone.block_count} blocks")
    if backbone.fit == "crop":
        remarks.append("cropped square")
    if backbone.pooling == "covariance":
        remarks.append("with covariance pooling")
    if backbone.zoom > 1:
        remarks.append(f"on the middle {1 / backbone.zoom:.0%} of each side")
    if backbone.name != backbone.architecture:
        remarks.append(f"with the weights {backbone.name}")
    if backbone.fine_tune == "all":
        remarks.append("fine-tuned throughout")
    elif backbone.fine_tune == 1:
        remarks.append("top block fine-tuned")
    elif backbone.fine_tune:
        remarks.append(f"top {backbone.fine_tune} blocks fine-tuned")
    return remarks

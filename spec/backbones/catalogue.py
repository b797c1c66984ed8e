"""The pretrained backbones that a spec can name, from quick to strong."""

from cnntune.spec.backbones.families import convnext, dinov2, efficientnet, mobilenet, resnet, siglip

_FAMILIES = (mobilenet, efficientnet, resnet, convnext, dinov2, siglip)
CATALOGUE = {backbone.name: backbone for family in _FAMILIES for backbone in family.BACKBONES}

ADDED_NAME = rf"^({'|'.join(CATALOGUE)})\.[a-z0-9_]{{1,60}}$"
"""An architecture with weights that the operator added, such as `resnet50.chest_xrays`."""


def architecture_of(name: str) -> str:
    return name.partition(".")[0]

"""The pretrained backbones that a spec can name, from quick to strong."""

from cnntune.spec.backbones.families import convnext, dinov2, efficientnet, mobilenet, resnet, siglip, whisper

_FAMILIES = (mobilenet, efficientnet, resnet, convnext, dinov2, siglip, whisper)
"""Each is a module with a tuple `BACKBONES`. Name a new family's here, and the schema and the checks follow."""
CATALOGUE = {backbone.name: backbone for family in _FAMILIES for backbone in family.BACKBONES}
FOR_PICTURES = [name for name, backbone in CATALOGUE.items() if not backbone.most_frames]
ONE_OF_EACH_FAMILY = [family.BACKBONES[0].name for family in _FAMILIES]

ADDED_NAME = rf"^({'|'.join(CATALOGUE)})\.[a-z0-9_]{{1,60}}$"
"""The pattern for an architecture with weights that an operator added, such as `resnet50.chest_xrays`."""


def architecture_of(name: str) -> str:
    """The catalogue's entry behind a name: `resnet50` for both `resnet50` and `resnet50.chest_xrays`."""
    return name.partition(".")[0]


def is_for_speech(name: str) -> bool:
    return architecture_of(name) not in FOR_PICTURES

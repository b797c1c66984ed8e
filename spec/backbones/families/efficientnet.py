"""EfficientNet."""

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import TIMM, Inverted, ending_in, inverted_blocks
from cnntune.spec.backbones.operations import (
    Block,
    Conv,
    Pool,
)


def _efficientnet_b0() -> tuple[Block, ...]:
    stages: list[list[Inverted]] = []
    width = 32
    for repeats, kernel, stride, filters in (
        *((1, 3, 1, 16), (2, 3, 2, 24), (2, 5, 2, 40), (3, 3, 2, 80)),
        *((3, 5, 1, 112), (4, 5, 2, 192), (1, 3, 1, 320)),
    ):
        first = Inverted(kernel, width * (6 if stages else 1), filters, stride, width // 4)
        stages.append([first, *[Inverted(kernel, filters * 6, filters, 1, filters // 4)] * (repeats - 1)])
        width = filters
    stem = (Conv("conv_stem", 32, 3, 2, "bn1", "silu"),)
    top = (Conv("conv_head", 1280, 1, 1, "bn2", "silu"), Pool("pool"))
    return ending_in(top, [stem, *inverted_blocks(32, stages, ["silu"] * 7, ("silu", "sigmoid"))], taps=(-6, -2))


BACKBONES = (
    Backbone(
        "efficientnet_b0",
        "EfficientNet B0",
        "timm/efficientnet_b0.ra_in1k",
        "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
        f"EfficientNet by Tan and Le, 2019; {TIMM} ImageNet-1k",
        _efficientnet_b0(),
    ),
)

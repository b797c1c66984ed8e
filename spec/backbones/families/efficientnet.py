"""EfficientNet."""

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import TIMM, Inverted, ending_in, inverted_blocks
from cnntune.spec.backbones.operations import Block, Conv, Pool

_B0_STAGES = (
    # Blocks, kernel, stride, expansion, filters.
    (1, 3, 1, 1, 16),
    (2, 3, 2, 6, 24),
    (2, 5, 2, 6, 40),
    (3, 3, 2, 6, 80),
    (3, 5, 1, 6, 112),
    (4, 5, 2, 6, 192),
    (1, 3, 1, 6, 320),
)


def _efficientnet_b0() -> tuple[Block, ...]:
    stages: list[list[Inverted]] = []
    width = 32
    for repeats, kernel, stride, expansion, filters in _B0_STAGES:
        first = Inverted(kernel, width * expansion, filters, stride, width // 4)
        later = Inverted(kernel, filters * expansion, filters, 1, filters // 4)
        stages.append([first] + [later] * (repeats - 1))
        width = filters
    stem = (Conv("conv_stem", 32, 3, 2, "bn1", "silu"),)
    top = (Conv("conv_head", 1280, 1, 1, "bn2", "silu"), Pool("pool"))
    blocks = inverted_blocks(32, stages, ["silu"] * len(stages), gate=("silu", "sigmoid"))
    return ending_in(top, [stem, *blocks], taps=(-6, -2))


BACKBONES = (
    Backbone(
        name="efficientnet_b0",
        title="EfficientNet B0",
        repository="timm/efficientnet_b0.ra_in1k",
        revision="1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        sha256="d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
        credit=f"EfficientNet by Tan and Le, 2019; {TIMM} ImageNet-1k",
        blocks=_efficientnet_b0(),
    ),
)

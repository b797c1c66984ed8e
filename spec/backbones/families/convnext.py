"""ConvNeXt."""

from collections.abc import Sequence

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import TIMM, ending_in, mlp
from cnntune.spec.backbones.operations import (
    Block,
    Conv,
    LayerNorm,
    Pool,
    Residual,
)


def _convnext(depths: Sequence[int], width: int) -> tuple[Block, ...]:
    blocks: list[Block] = [(Conv("stem.0", width, 4, 4), LayerNorm("stem.1"))]
    for stage, depth in enumerate(depths):
        filters, down = width << stage, f"stages.{stage}.downsample"
        for index in range(depth):
            key = f"stages.{stage}.blocks.{index}"
            body = (Conv(f"{key}.conv_dw", None, 7), LayerNorm(f"{key}.norm"), *mlp(key, filters, f"{key}.gamma"))
            entry = (LayerNorm(f"{down}.0"), Conv(f"{down}.1", filters, 2, 2)) if stage and not index else ()
            blocks.append((*entry, Residual(key, body)))
    return ending_in((Pool("pool"), LayerNorm("head.norm")), blocks, taps=(-7, -4, -2))


BACKBONES = (
    Backbone(
        "convnext_tiny",
        "ConvNeXt tiny",
        "timm/convnext_tiny.in12k_ft_in1k",
        "aa096f03029c7f0ec052013f64c819b34f8ad790",
        "a1aefa409b513cf209b085424eb3efffe4e4a9f511491bc2c12ea35209e6bb95",
        f"ConvNeXt by Liu et al., 2022; {TIMM} ImageNet-12k and ImageNet-1k",
        _convnext((3, 3, 9, 3), width=96),
    ),
)

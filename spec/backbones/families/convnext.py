"""ConvNeXt."""

from collections.abc import Sequence

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import TIMM, ending_in, mlp
from cnntune.spec.backbones.operations import Block, Conv, LayerNorm, Pool, Residual


def _convnext(depths: Sequence[int], width: int) -> tuple[Block, ...]:
    blocks: list[Block] = [(Conv("stem.0", width, 4, 4), LayerNorm("stem.1"))]
    for stage, depth in enumerate(depths):
        filters = width * 2**stage
        down = f"stages.{stage}.downsample"
        for index in range(depth):
            key = f"stages.{stage}.blocks.{index}"
            body = (Conv(f"{key}.conv_dw", None, 7), LayerNorm(f"{key}.norm"), *mlp(key, filters, f"{key}.gamma"))
            block: Block = (Residual(key, body),)
            if stage > 0 and index == 0:
                block = (LayerNorm(f"{down}.0"), Conv(f"{down}.1", filters, 2, 2), *block)
            blocks.append(block)
    return ending_in((Pool("pool"), LayerNorm("head.norm")), blocks, taps=(-7, -4, -2))


BACKBONES = (
    Backbone(
        name="convnext_tiny",
        title="ConvNeXt tiny",
        repository="timm/convnext_tiny.in12k_ft_in1k",
        revision="aa096f03029c7f0ec052013f64c819b34f8ad790",
        sha256="a1aefa409b513cf209b085424eb3efffe4e4a9f511491bc2c12ea35209e6bb95",
        credit=f"ConvNeXt by Liu et al., 2022; {TIMM} ImageNet-12k and ImageNet-1k",
        blocks=_convnext((3, 3, 9, 3), width=96),
    ),
)

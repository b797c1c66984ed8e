"""MobileNetV3."""

from collections.abc import Sequence

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import TIMM, Inverted, ending_in, inverted_blocks
from cnntune.spec.backbones.operations import Activation, Block, Conv, Dense, Pool, Tap

_CREDIT = f"MobileNetV3 by Howard et al., 2019; {TIMM} ImageNet-1k"
_SMALL_STAGES = (
    [Inverted(3, 16, 16, 2, 8)],
    [Inverted(3, 72, 24, 2), Inverted(3, 88, 24)],
    [Inverted(5, 96, 40, 2, 24), *[Inverted(5, 240, 40, 1, 64)] * 2],
    [Inverted(5, 120, 48, 1, 32), Inverted(5, 144, 48, 1, 40)],
    [Inverted(5, 288, 96, 2, 72), *[Inverted(5, 576, 96, 1, 144)] * 2],
)
_LARGE_STAGES = (
    [Inverted(3, 16, 16)],
    [Inverted(3, 64, 24, 2), Inverted(3, 72, 24)],
    [Inverted(5, 72, 40, 2, 24), *[Inverted(5, 120, 40, 1, 32)] * 2],
    [Inverted(3, 240, 80, 2), Inverted(3, 200, 80), *[Inverted(3, 184, 80)] * 2],
    [Inverted(3, 480, 112, 1, 120), Inverted(3, 672, 112, 1, 168)],
    [Inverted(5, 672, 160, 2, 168), *[Inverted(5, 960, 160, 1, 240)] * 2],
)


def _mobilenet_v3(stages: Sequence[Sequence[Inverted]], relu_stages: int, features: int) -> tuple[Block, ...]:
    stem = (Conv("conv_stem", 16, 3, 2, "bn1", "hard_silu"),)
    activations: list[Activation] = ["relu"] * relu_stages
    activations += ["hard_silu"] * (len(stages) - relu_stages)
    last = f"blocks.{len(stages)}.0"
    top = (
        Conv(f"{last}.conv", stages[-1][-1].expanded, 1, 1, f"{last}.bn1", "hard_silu"),
        Pool("pool"),
        Tap("pooled", ()),
        Dense("conv_head", features, "hard_silu"),
    )
    return ending_in(top, [stem, *inverted_blocks(16, stages, activations, ("relu", "hard_sigmoid"))], taps=(-4,))


BACKBONES = (
    Backbone(
        name="mobilenet_v3_small",
        title="MobileNetV3 small",
        repository="timm/mobilenetv3_small_100.lamb_in1k",
        revision="76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        sha256="46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
        credit=_CREDIT,
        blocks=_mobilenet_v3(_SMALL_STAGES, relu_stages=2, features=1024),
    ),
    Backbone(
        name="mobilenet_v3_large",
        title="MobileNetV3 large",
        repository="timm/mobilenetv3_large_100.ra_in1k",
        revision="96f46a1c52932f27492dff66c72378eb99b443a7",
        sha256="f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
        credit=_CREDIT,
        blocks=_mobilenet_v3(_LARGE_STAGES, relu_stages=3, features=1280),
    ),
)

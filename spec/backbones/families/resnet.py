"""ResNet."""

from collections.abc import Sequence

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import TIMM, ending_in
from cnntune.spec.backbones.operations import (
    Block,
    Conv,
    MaxPool,
    Pool,
    Residual,
)

_RESNET = f"ResNet by He et al., 2015; {TIMM} ImageNet-1k"


def _resnet(depths: Sequence[int], *, bottleneck: bool) -> tuple[Block, ...]:
    blocks: list[Block] = [(Conv("conv1", 64, 7, 2, "bn1", "relu"), MaxPool("maxpool"))]
    width = 64
    for stage, depth in enumerate(depths):
        inner = 64 << stage
        for index in range(depth):
            key, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
            plain = [(inner, 3, stride), (inner, 3, 1)]
            sizes = [(inner, 1, 1), (inner, 3, stride), (4 * inner, 1, 1)] if bottleneck else plain
            body = tuple(
                Conv(f"{key}.conv{at}", *size, f"{key}.bn{at}", "relu" if at < len(sizes) else None)
                for at, size in enumerate(sizes, 1)
            )
            filters = sizes[-1][0]
            shortcut = (Conv(f"{key}.downsample.0", filters, 1, stride, f"{key}.downsample.1"),)
            blocks.append((Residual(key, body, shortcut if filters != width else (), "relu"),))
            width = filters
    return ending_in((Pool("pool"),), blocks, taps=(-1 - depths[-1],))


BACKBONES = (
    Backbone(
        "resnet18",
        "ResNet-18",
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        _RESNET,
        _resnet((2, 2, 2, 2), bottleneck=False),
    ),
    Backbone(
        "resnet50",
        "ResNet-50",
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        _RESNET,
        _resnet((3, 4, 6, 3), bottleneck=True),
    ),
)

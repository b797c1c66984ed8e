"""ResNet. This is the simplest family, and the one to copy for a new one."""

from collections.abc import Sequence

from cnntune.spec.backbones.backbone import Backbone
from cnntune.spec.backbones.families.parts import TIMM, ending_in
from cnntune.spec.backbones.operations import Block, Conv, MaxPool, Pool, Residual

_CREDIT = f"ResNet by He et al., 2015; {TIMM} ImageNet-1k"


def _resnet(depths: Sequence[int], *, bottleneck: bool) -> tuple[Block, ...]:
    """`depths` has the number of blocks in each stage. The keys are the tensors' names in timm's file."""
    width = 64
    stem = (Conv("conv1", width, kernel=7, stride=2, batch_norm="bn1", activation="relu"), MaxPool("maxpool"))
    blocks: list[Block] = [stem]
    for stage, depth in enumerate(depths):
        inner = 64 * 2**stage
        filters = 4 * inner if bottleneck else inner
        for index in range(depth):
            key = f"layer{stage + 1}.{index}"
            # Each stage after the first starts by halving the height and the width.
            stride = 2 if stage > 0 and index == 0 else 1
            shortcut: Block = ()
            if filters != width:
                shortcut = (Conv(f"{key}.downsample.0", filters, 1, stride, f"{key}.downsample.1"),)
            body = _body(key, inner, filters, stride, bottleneck=bottleneck)
            blocks.append((Residual(key, body, shortcut, "relu"),))
            width = filters
    # The end of the stage before the last gives features too.
    return ending_in((Pool("pool"),), blocks, taps=(-1 - depths[-1],))


def _body(key: str, inner: int, filters: int, stride: int, *, bottleneck: bool) -> Block:
    if bottleneck:
        return (
            Conv(f"{key}.conv1", inner, 1, 1, f"{key}.bn1", "relu"),
            Conv(f"{key}.conv2", inner, 3, stride, f"{key}.bn2", "relu"),
            Conv(f"{key}.conv3", filters, 1, 1, f"{key}.bn3"),
        )
    return (
        Conv(f"{key}.conv1", inner, 3, stride, f"{key}.bn1", "relu"),
        Conv(f"{key}.conv2", filters, 3, 1, f"{key}.bn2"),
    )


BACKBONES = (
    Backbone(
        name="resnet18",
        title="ResNet-18",
        repository="timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        credit=_CREDIT,
        blocks=_resnet((2, 2, 2, 2), bottleneck=False),
    ),
    Backbone(
        name="resnet50",
        title="ResNet-50",
        repository="timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        credit=_CREDIT,
        blocks=_resnet((3, 4, 6, 3), bottleneck=True),
    ),
)

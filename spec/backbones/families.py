"""Each family's blocks, from the pixels to one vector of features. The last block ends in the pooling."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cnntune.spec.backbones.operations import (
    Activation,
    Attention,
    Block,
    Conv,
    Dense,
    Gate,
    LayerNorm,
    MaxPool,
    Operation,
    Pool,
    Residual,
    Tap,
    Tokens,
)

_MEAN = (Pool("pool"),)


class Inverted(NamedTuple):
    """One inverted residual block."""

    kernel: int
    expanded: int
    filters: int
    stride: int = 1
    squeezed: int = 0


def mobilenet_v3(stages: Sequence[Sequence[Inverted]], relu_stages: int, features: int) -> tuple[Block, ...]:
    stem = (Conv("conv_stem", 16, 3, 2, "bn1", "hard_silu"),)
    activations: list[Activation] = ["relu" if stage < relu_stages else "hard_silu" for stage in range(len(stages))]
    last = f"blocks.{len(stages)}.0"
    top = (
        Conv(f"{last}.conv", stages[-1][-1].expanded, 1, 1, f"{last}.bn1", "hard_silu"),
        Pool("pool"),
        Tap("pooled", ()),
        Dense("conv_head", features, "hard_silu"),
    )
    return _ending_in(top, [stem, *_inverted_blocks(16, stages, activations, ("relu", "hard_sigmoid"))], taps=(-4,))


def efficientnet_b0() -> tuple[Block, ...]:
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
    return _ending_in(top, [stem, *_inverted_blocks(32, stages, ["silu"] * 7, ("silu", "sigmoid"))], taps=(-6, -2))


def resnet(depths: Sequence[int], *, bottleneck: bool) -> tuple[Block, ...]:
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
    return _ending_in((Pool("pool"),), blocks, taps=(-1 - depths[-1],))


def convnext(depths: Sequence[int], width: int) -> tuple[Block, ...]:
    blocks: list[Block] = [(Conv("stem.0", width, 4, 4), LayerNorm("stem.1"))]
    for stage, depth in enumerate(depths):
        filters, down = width << stage, f"stages.{stage}.downsample"
        for index in range(depth):
            key = f"stages.{stage}.blocks.{index}"
            body = (Conv(f"{key}.conv_dw", None, 7), LayerNorm(f"{key}.norm"), *_mlp(key, filters, f"{key}.gamma"))
            entry = (LayerNorm(f"{down}.0"), Conv(f"{down}.1", filters, 2, 2)) if stage and not index else ()
            blocks.append((*entry, Residual(key, body)))
    return _ending_in((Pool("pool"), LayerNorm("head.norm")), blocks, taps=(-7, -4, -2))


def dinov2(depth: int, width: int, heads: int) -> tuple[Block, ...]:
    blocks: list[Block] = [(Conv("embeddings.patch_embeddings.projection", width, 14, 14), Tokens("embeddings"))]
    for key in (f"encoder.layer.{index}" for index in range(depth)):
        attend = (LayerNorm(f"{key}.norm1"), Attention(f"{key}.attention", heads, f"{key}.layer_scale1.lambda1"))
        mix = (LayerNorm(f"{key}.norm2"), *_mlp(key, width, f"{key}.layer_scale2.lambda1"))
        blocks.append((Residual(f"{key}.attended", attend), Residual(key, mix)))
    top = (LayerNorm("layernorm"), Pool("pool"))
    return _ending_in(top, blocks, taps=(-5, -3), tapped=top)


def _mlp(key: str, width: int, layer_scale: str) -> Block:
    return Dense(f"{key}.mlp.fc1", 4 * width, "gelu"), Dense(f"{key}.mlp.fc2", width, None, layer_scale)


def _inverted_blocks(
    width: int, stages: Sequence[Sequence[Inverted]], activations: Sequence[Activation], gate: Sequence[Activation]
) -> Iterator[Block]:
    for stage, (blocks, activation) in enumerate(zip(stages, activations, strict=True)):
        for index, block in enumerate(blocks):
            key = f"blocks.{stage}.{index}"
            # The first stage does not expand, so its tensors are numbered otherwise.
            body: list[Operation] = []
            if stage:
                body.append(Conv(f"{key}.conv_pw", block.expanded, 1, 1, f"{key}.bn1", activation))
            body.append(
                Conv(f"{key}.conv_dw", None, block.kernel, block.stride, f"{key}.bn{len(body) + 1}", activation)
            )
            if block.squeezed:
                squeeze = Conv(f"{key}.se.conv_reduce", block.squeezed, activation=gate[0])
                excite = Conv(f"{key}.se.conv_expand", block.expanded, activation=gate[1])
                body.append(Gate(f"{key}.se", (squeeze, excite)))
            conv, norm = ("conv_pwl", "bn3") if stage else ("conv_pw", "bn2")
            body.append(Conv(f"{key}.{conv}", block.filters, batch_norm=f"{key}.{norm}"))
            yield (Residual(key, tuple(body)),) if (block.stride, block.filters) == (1, width) else tuple(body)
            width = block.filters


def _ending_in(top: Block, blocks: list[Block], taps: Sequence[int], tapped: Block = _MEAN) -> tuple[Block, ...]:
    for index in taps:
        blocks[index] += (Tap(f"tap{len(blocks) + index}", tapped),)
    return (*blocks[:-1], blocks[-1] + top)

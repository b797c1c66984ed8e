"""Blocks that several families are made of."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cnntune.spec.backbones.operations import (
    Activation,
    Block,
    Conv,
    Dense,
    Gate,
    Operation,
    Pool,
    Residual,
    Tap,
)

TIMM = "weights by Ross Wightman (PyTorch Image Models), trained on"
_MEAN = (Pool("pool"),)


class Inverted(NamedTuple):
    """One inverted residual block."""

    kernel: int
    expanded: int
    filters: int
    stride: int = 1
    squeezed: int = 0


def mlp(key: str, width: int, layer_scale: str | None, activation: Activation = "gelu") -> Block:
    return Dense(f"{key}.mlp.fc1", 4 * width, activation), Dense(f"{key}.mlp.fc2", width, None, layer_scale)


def inverted_blocks(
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


def ending_in(top: Block, blocks: list[Block], taps: Sequence[int], tapped: Block = _MEAN) -> tuple[Block, ...]:
    """The blocks with `top` after the last. Those at the places `taps` also give features, through `tapped`."""
    for index in taps:
        blocks[index] += (Tap(f"tap{len(blocks) + index}", tapped),)
    return (*blocks[:-1], blocks[-1] + top)

"""Blocks that several families are made of."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cnntune.spec.backbones.operations import Activation, Block, Conv, Dense, Gate, Operation, Pool, Residual, Tap

TIMM = "weights by Ross Wightman (PyTorch Image Models), trained on"
"""The middle of the `credit` for weights from timm. The name of the training data follows it."""
_MEAN = (Pool("pool"),)


class Inverted(NamedTuple):
    """One inverted residual block: a 1 x 1 expansion, a depthwise convolution, any gate, and a 1 x 1 projection."""

    kernel: int
    expanded: int
    """The channels after the expansion."""
    filters: int
    """The channels after the projection."""
    stride: int = 1
    squeezed: int = 0
    """The channels inside the squeeze-and-excitation gate. 0 is no gate."""


def mlp(key: str, width: int, layer_scale: str | None, activation: Activation = "gelu") -> Block:
    """A transformer's two dense layers, with four times the channels between them."""
    return Dense(f"{key}.mlp.fc1", 4 * width, activation), Dense(f"{key}.mlp.fc2", width, None, layer_scale)


def inverted_blocks(
    width: int, stages: Sequence[Sequence[Inverted]], activations: Sequence[Activation], gate: Sequence[Activation]
) -> Iterator[Block]:
    """The blocks after a stem of `width` channels, under timm's names.

    `activations` has one for each stage, and `gate` the two inside every gate.
    """
    for stage, (blocks, activation) in enumerate(zip(stages, activations, strict=True)):
        for index, block in enumerate(blocks):
            key = f"blocks.{stage}.{index}"
            body = _inverted_body(key, block, activation, gate, expands=stage > 0)
            if block.stride == 1 and block.filters == width:
                yield (Residual(key, body),)
            else:
                yield body
            width = block.filters


def _inverted_body(
    key: str, block: Inverted, activation: Activation, gate: Sequence[Activation], *, expands: bool
) -> Block:
    body: list[Operation] = []
    # Without an expansion, timm names and numbers the other layers differently.
    depthwise_norm, projection, projection_norm = "bn1", "conv_pw", "bn2"
    if expands:
        body.append(Conv(f"{key}.conv_pw", block.expanded, 1, 1, f"{key}.bn1", activation))
        depthwise_norm, projection, projection_norm = "bn2", "conv_pwl", "bn3"
    body.append(Conv(f"{key}.conv_dw", None, block.kernel, block.stride, f"{key}.{depthwise_norm}", activation))
    if block.squeezed:
        squeeze = Conv(f"{key}.se.conv_reduce", block.squeezed, activation=gate[0])
        excite = Conv(f"{key}.se.conv_expand", block.expanded, activation=gate[1])
        body.append(Gate(f"{key}.se", (squeeze, excite)))
    body.append(Conv(f"{key}.{projection}", block.filters, batch_norm=f"{key}.{projection_norm}"))
    return tuple(body)


def ending_in(top: Block, blocks: list[Block], taps: Sequence[int], tapped: Block = _MEAN) -> tuple[Block, ...]:
    """Finishes a backbone's blocks. `top` joins the last one, and has to end in one vector.

    `taps` are negative indices of blocks whose output also goes into the features, after the operations `tapped`.
    """
    for index in taps:
        blocks[index] += (Tap(f"tap{len(blocks) + index}", tapped),)
    return (*blocks[:-1], blocks[-1] + top)

"""The operations that backbones are made of. Sizes, Keras layers and the frozen pass are all derived from these.

A `key` names tensors in the publisher's file: `KEY.weight`, and `KEY.bias` if there is one.
"""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["relu", "hard_silu", "silu", "gelu", "sigmoid", "hard_sigmoid"] | None
NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class Conv:
    key: str
    filters: int | None
    """None for a depthwise convolution."""
    kernel: int = 1
    stride: int = 1
    batch_norm: str | None = None
    """The key of the batch normalisation after it, which is folded in."""
    activation: Activation = None

    @property
    def padding(self) -> int:
        """On every side. Patches that do not overlap have none."""
        return 0 if self.kernel == self.stride else self.kernel // 2


@dataclass(frozen=True)
class Dense:
    key: str
    units: int
    activation: Activation = None
    layer_scale: str | None = None
    """The tensor that multiplies its output, which is folded in."""


@dataclass(frozen=True)
class LayerNorm:
    key: str


@dataclass(frozen=True)
class MaxPool:
    """Three wide, with a stride of two, after a ReLU."""

    key: str


@dataclass(frozen=True)
class Residual:
    key: str
    body: "Block"
    shortcut: "Block" = ()
    activation: Activation = None


@dataclass(frozen=True)
class Gate:
    """Squeeze and excitation: multiplies each channel by what `body` makes of the channels' means."""

    key: str
    body: "Block"


@dataclass(frozen=True)
class Tokens:
    """Lines patches up behind a class token, and adds their positions."""

    key: str


@dataclass(frozen=True)
class Attention:
    key: str
    heads: int
    layer_scale: str


@dataclass(frozen=True)
class Pool:
    """The mean of a feature map. Of tokens, the class token followed by the mean of the patches."""

    key: str


@dataclass(frozen=True)
class Tap:
    """Passes its input on, and adds what `body` makes of it to the features.

    The last block alone has lost much of the colour and texture that tell similar classes apart.
    """

    key: str
    body: "Block"


Operation = Conv | Dense | LayerNorm | MaxPool | Residual | Gate | Tokens | Attention | Pool | Tap
Block = tuple[Operation, ...]

"""The operations that backbones are made of. Sizes, Keras layers and the frozen pass are all derived from these.

A `key` names tensors in the publisher's file: `KEY.weight`, and `KEY.bias` if there is one.
"""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["relu", "hard_silu", "silu", "gelu", "gelu_tanh", "sigmoid", "hard_sigmoid"] | None
NORM_EPSILON = 1e-6
ROOT_EPSILON = 1e-4
"""It keeps the slope of a square root finite at zero."""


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
class TimeConv:
    """Over three steps of a sequence, with one step of padding at each end."""

    key: str
    filters: int
    stride: int = 1
    activation: Activation = "gelu"


@dataclass(frozen=True)
class Positions:
    """Adds to each step of a sequence its row of `KEY.weight`."""

    key: str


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
    """Lines patches up, behind any class token, and adds their positions."""

    key: str
    has_class_token: bool = True

    @property
    def positions(self) -> str:
        """The name of their tensor."""
        return f"{self.key}.position_embeddings" if self.has_class_token else f"{self.key}.position_embedding.weight"


@dataclass(frozen=True)
class Attention:
    key: str
    heads: int
    layer_scale: str | None
    projections: tuple[str, ...] = ("attention.query", "attention.key", "attention.value", "output.dense")
    """What the query, the key, the value and the output are called under `key`."""
    has_key_bias: bool = True


@dataclass(frozen=True)
class AttentionPool:
    """One vector from all tokens, by attention from a learned query. `key` is a `MultiheadAttention` of PyTorch's."""

    key: str
    heads: int
    query: str


@dataclass(frozen=True)
class Pool:
    """The mean of a feature map. Of tokens, any class token followed by the mean of the patches."""

    key: str
    has_class_token: bool = True


@dataclass(frozen=True)
class Covariance:
    """The covariance of each pair of the first `channels`, over all places: a description of texture.

    Each goes through a signed square root, x / sqrt(|x| + ROOT_EPSILON), which gives it the scale of a mean.
    """

    key: str
    channels: int

    @property
    def pairs(self) -> list[int]:
        """The places in the flattened matrix of its upper triangle."""
        return [row * self.channels + column for row in range(self.channels) for column in range(row, self.channels)]


@dataclass(frozen=True)
class Tap:
    """Passes its input on, and adds what `body` makes of it to the features.

    The last block alone has lost much of the colour and texture that tell similar classes apart.
    """

    key: str
    body: "Block"


_OnSequences = TimeConv | Positions | Tokens | Attention | AttentionPool
Operation = Conv | Dense | LayerNorm | MaxPool | Residual | Gate | Pool | Covariance | Tap | _OnSequences
Block = tuple[Operation, ...]

"""The operations that backbones are made of. Sizes, Keras layers and the frozen pass are all derived from these.

A `key` names tensors in the publisher's file: `KEY.weight`, and `KEY.bias` if there is one. It also names the Keras
layer, so an operation without weights needs one too, which is unique in its backbone.

An operation takes a feature map (height, width, channels), a sequence of tokens (steps, channels), or a vector.

A new kind of operation joins `Operation`, and gets a case in each of these:

    block_range.size_after                            its output's shape, its parameters and its FLOPs
    tensor_shapes._of_operation                       the tensors that it reads
    worker/training/backbones/layers.py, `_apply`     its Keras layers
    the same folder's openvino_pass.py, `_apply`      its OpenVINO nodes

The `repr` of an operation is part of the key of cached features, so changing a field invalidates those.
"""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["relu", "hard_silu", "silu", "gelu", "gelu_tanh", "sigmoid", "hard_sigmoid"] | None
NORM_EPSILON = 1e-6
"""Added to the variance in every `LayerNorm`."""
ROOT_EPSILON = 1e-4
"""Keeps the slope of a square root finite at zero."""


@dataclass(frozen=True)
class Conv:
    """A square convolution of a feature map, with any batch normalisation and activation after it."""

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
        """The zeros on each side. Patches that do not overlap have none."""
        if self.kernel == self.stride:
            return 0
        return self.kernel // 2


@dataclass(frozen=True)
class TimeConv:
    """A convolution over three steps of a sequence, with one step of padding at each end."""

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
    """A linear layer over the channels, at each place of its input."""

    key: str
    units: int
    activation: Activation = None
    layer_scale: str | None = None
    """The full name of a tensor that multiplies each output channel. It is folded into the kernel."""


@dataclass(frozen=True)
class LayerNorm:
    """Layer normalisation over the channels."""

    key: str


@dataclass(frozen=True)
class MaxPool:
    """Max pooling, three wide with a stride of two. It must follow a ReLU, since Keras pads it with zeros."""

    key: str


@dataclass(frozen=True)
class Residual:
    """Adds up what `body` and `shortcut` make of the input, before any activation. An empty block is the identity."""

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
    """Turns a feature map of patches into a sequence, behind any class token, and adds the position embeddings."""

    key: str
    has_class_token: bool = True

    @property
    def positions(self) -> str:
        """The name of the position embeddings' tensor: DINOv2's with a class token, and SigLIP's without."""
        if self.has_class_token:
            return f"{self.key}.position_embeddings"
        return f"{self.key}.position_embedding.weight"


@dataclass(frozen=True)
class Attention:
    """Multi-head self-attention over a sequence."""

    key: str
    heads: int
    layer_scale: str | None
    """As in `Dense`, for the output projection."""
    projections: tuple[str, ...] = ("attention.query", "attention.key", "attention.value", "output.dense")
    """What the query, the key, the value and the output are called under `key`."""
    has_key_bias: bool = True


@dataclass(frozen=True)
class AttentionPool:
    """One vector from all tokens, by attention from a learned query. `key` is a `MultiheadAttention` of PyTorch's."""

    key: str
    heads: int
    query: str
    """The full name of the learned query's tensor."""


@dataclass(frozen=True)
class Pool:
    """The mean of a feature map, or of a sequence. A class token is kept out of the mean, and put before it."""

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
"""Operations that run one after another."""

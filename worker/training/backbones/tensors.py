"""A publisher's tensors in Keras' layout, with batch normalisation and layer scales folded into the kernels."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from cnntune.spec.backbones import operations as op

Array = NDArray[Any]
BATCH_NORM_EPSILON = 1e-5
"""PyTorch's default, which the publishers trained with."""
_BATCH_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
_CUBIC = -0.75
"""The parameter a of Keys' cubic kernel in PyTorch. TensorFlow's is -0.5."""


class Affine(NamedTuple):
    """The kernel and the bias of a convolution or a dense layer."""

    kernel: Array
    """Its last axis is the output channel."""
    bias: Array
    folded: Array | float = 1.0
    """What each output channel was multiplied by."""


class Tensors:
    """Reads each operation's weights from a safetensors file in PyTorch's layout."""

    def __init__(self, file: Path) -> None:
        self._file = safe_open(file, "np")
        self._names = set(self._file.keys())  # type: ignore[no-untyped-call]

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self._file.get_tensor(name), np.float32)  # type: ignore[no-untyped-call]

    def conv(self, conv: op.Conv) -> Affine:
        kernel = self[f"{conv.key}.weight"].transpose(2, 3, 1, 0)
        bias = self._bias(conv.key, kernel.shape[-1])
        if (norm := conv.batch_norm) is None:
            return Affine(kernel, bias)
        return folded(kernel, *self.batch_norm(norm, bias))

    def time_conv(self, conv: op.TimeConv) -> Affine:
        return Affine(self[f"{conv.key}.weight"].transpose(2, 1, 0), self[f"{conv.key}.bias"])

    def batch_norm(self, key: str, bias: Array | float = 0.0) -> list[Array]:
        """Gamma, beta, the mean and the variance. A `bias` before it only moves the mean."""
        gamma, beta, mean, variance = (self[f"{key}.{part}"] for part in _BATCH_NORM_PARTS)
        return [gamma, beta, mean - bias, variance]

    def dense(self, key: str, layer_scale: str | None = None) -> Affine:
        kernel = self[f"{key}.weight"]
        bias = self._bias(key, len(kernel))
        kernel = kernel.reshape(len(kernel), -1).T
        if layer_scale is None:
            return Affine(kernel, bias)
        scale = self[layer_scale]
        return Affine(kernel * scale, bias * scale, scale)

    def norm(self, norm: op.LayerNorm) -> tuple[Array, Array]:
        return self[f"{norm.key}.weight"], self[f"{norm.key}.bias"]

    def attention(self, attention: op.Attention | op.AttentionPool) -> list[Affine]:
        """The query, key, value and output projections."""
        key = attention.key
        if isinstance(attention, op.Attention):
            *inputs, output = (f"{key}.{part}" for part in attention.projections)
            return [*map(self.dense, inputs), self.dense(output, attention.layer_scale)]
        kernels = np.split(self[f"{key}.in_proj_weight"].T, 3, 1)
        biases = np.split(self[f"{key}.in_proj_bias"], 3)
        # The learned query is the same for every sample, so it is all bias.
        query = Affine(np.zeros_like(kernels[0]), self[attention.query][0, 0] @ kernels[0] + biases[0])
        return [query, Affine(kernels[1], biases[1]), Affine(kernels[2], biases[2]), self.dense(f"{key}.out_proj")]

    def positions(self, tokens: op.Tokens, side: int) -> Array:
        """The position embeddings, resampled to `side` by `side` patches. A first row holds any class token too."""
        stored = self[tokens.positions].squeeze()
        of_class, of_patches = np.split(stored, [int(tokens.has_class_token)])
        stored_side = round(len(of_patches) ** 0.5)
        scaling = _bicubic(stored_side, side)
        patches = scaling @ np.tensordot(scaling, of_patches.reshape(stored_side, stored_side, -1), 1)
        if tokens.has_class_token:
            of_class = of_class + self[f"{tokens.key}.cls_token"][0]
        return np.vstack([of_class, patches.reshape(side**2, -1)])

    def _bias(self, key: str, outputs: int) -> Array:
        if f"{key}.bias" in self._names:
            return self[f"{key}.bias"]
        return np.zeros(outputs, np.float32)


def folded(kernel: Array, gamma: Array, beta: Array, mean: Array, variance: Array) -> Affine:
    """One convolution that does the work of `kernel` and of the batch normalisation after it."""
    scale = gamma / np.sqrt(variance + BATCH_NORM_EPSILON)
    return Affine(kernel * scale, beta - mean * scale, scale)


def _bicubic(old: int, new: int) -> Array:
    """The matrix that resamples `old` values to `new` ones as PyTorch does.

    Each new value weighs its four nearest old ones, by their distance t and with a = `_CUBIC`:
    (a + 2) t^3 - (a + 3) t^2 + 1 up to t = 1, and a (t^3 - 5 t^2 + 8 t - 4) beyond.
    """
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    neighbours = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    distance = np.abs(neighbours - centres[:, None])
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    far = _CUBIC * (((distance - 5) * distance + 8) * distance - 4)
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], neighbours.clip(0, old - 1)), np.where(distance <= 1, near, far))
    return matrix

"""A run of one backbone's blocks at one resolution, and its size."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, prod
from typing import Literal, NamedTuple, Self

from cnntune.spec.backbones import operations as op
from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.base import Shape
from cnntune.spec.sections.dataset import DatasetInfo

_PIXEL_MEAN, _PIXEL_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Size(NamedTuple):
    shape: Shape
    """Of the last operation's output."""
    parameter_count: int = 0
    flops: int = 0
    tapped: int = 0
    """How many values its taps give."""

    @property
    def width(self) -> int:
        """Of a row of features: the taps' values, and then the output's."""
        return self.tapped + prod(self.shape)


@dataclass(frozen=True)
class Intake:
    """How a sample becomes what backbones were trained on: three standardised channels."""

    shape: Shape
    scale: tuple[float, ...] = tuple(1 / (255 * spread) for spread in _PIXEL_SPREAD)
    offset: tuple[float, ...] = tuple(-mean / spread for mean, spread in zip(_PIXEL_MEAN, _PIXEL_SPREAD, strict=True))
    zoom: float = 1.0

    @classmethod
    def of(cls, info: DatasetInfo, scale: Literal["auto", "none"] | float = "auto") -> Self:
        """Pixels are standardised as ImageNet's were, and other values, such as a spectrogram's, by their own."""
        if scale != "auto":
            return cls(info.shape, (1.0 if scale == "none" else scale,) * 3, (0.0,) * 3)
        if info.kind == "images" and info.dtype == "uint8":
            return cls(info.shape)
        copies = 3 // info.shape[2]
        factors = tuple(max(variance, 1e-12) ** -0.5 for variance in info.variance)
        offsets = tuple(-mean * factor for mean, factor in zip(info.mean, factors, strict=True))
        return cls(info.shape, factors * copies, offsets * copies)

    @property
    def margins(self) -> tuple[int, int]:
        """The rows that zooming cuts off at the top and the bottom, and the columns at each side."""
        rows, columns = (int(length * (1 - 1 / self.zoom) / 2) for length in self.shape[:2])
        return rows, columns

    @property
    def zoomed_size(self) -> tuple[int, int]:
        rows, columns = self.margins
        return self.shape[0] - 2 * rows, self.shape[1] - 2 * columns

    def pooling(self, side: int) -> tuple[int, int]:
        """Bilinear scaling skips pixels when it shrinks by more than two, so averaging goes before it."""
        height, width = self.zoomed_size
        return ceil(height / (2 * side)), ceil(width / (2 * side))


@dataclass(frozen=True)
class Stretch:
    """The blocks from `start` up to `stop`, as in a slice. From the first block, it takes a data set's samples."""

    name: str
    side: int
    start: int = 0
    stop: int | None = None

    @property
    def operations(self) -> op.Block:
        return tuple(each for block in CATALOGUE[self.name].blocks[self.start : self.stop] for each in block)

    @property
    def input_shape(self) -> Shape:
        """After the intake."""
        return Stretch(self.name, self.side, 0, self.start).size.shape if self.start else (self.side, self.side, 3)

    @property
    def size(self) -> Size:
        return _size_of(self)


@lru_cache(maxsize=4096)
def _size_of(stretch: Stretch) -> Size:
    return _through(stretch.operations, stretch.input_shape)


def _through(block: op.Block, shape: Shape) -> Size:
    total = Size(shape)
    for operation in block:
        size = size_after(operation, total.shape)
        total = Size(size.shape, *(so_far + more for so_far, more in zip(total[1:], size[1:], strict=True)))
    return total


def size_after(operation: op.Operation, shape: Shape) -> Size:
    """Parameters as the Keras layers have them. Two FLOPs for each multiplication with a weight or in attention."""
    *places, channels = shape
    match operation:
        case op.Conv(filters=filters, kernel=kernel, stride=stride):
            places = [(side + 2 * operation.padding - kernel) // stride + 1 for side in places]
            weights, filters = kernel**2 * channels * (filters or 1), filters or channels
            return Size((*places, filters), weights + filters, 2 * weights * prod(places))
        case op.Dense(units=units):
            return Size((*places, units), (channels + 1) * units, 2 * prod(shape) * units)
        case op.LayerNorm():
            return Size(shape, 2 * channels)
        case op.MaxPool():
            return Size((*((side + 1) // 2 for side in places), channels))
        case op.Residual():
            body, shortcut = _through(operation.body, shape), _through(operation.shortcut, shape)
            return Size(body.shape, body.parameter_count + shortcut.parameter_count, body.flops + shortcut.flops)
        case op.Gate():
            return _through(operation.body, (1, 1, channels))._replace(shape=shape)
        case op.Tokens():
            tokens = prod(places) + 1
            return Size((tokens, channels), (channels + tokens) * channels, 2 * tokens * channels**2)
        case op.Attention():
            return Size(shape, 4 * (channels + 1) * channels, 4 * prod(shape) * (2 * channels + places[0]))
        case op.Tap():
            body = _through(operation.body, shape)
            return Size(shape, body.parameter_count, body.flops, body.width)
        case op.Pool():
            return Size((channels * (2 if len(places) == 1 else 1),))

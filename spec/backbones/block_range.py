"""Some of a backbone's blocks at one resolution, their size, and the adapter that turns a sample into their input."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import ceil, prod
from typing import Literal, NamedTuple, Self

from cnntune.spec.backbones import operations as op
from cnntune.spec.backbones.backbone import IMAGENET_MEAN, IMAGENET_SPREAD, Backbone
from cnntune.spec.backbones.catalogue import is_for_speech
from cnntune.spec.backbones.shortening import blocks_of
from cnntune.spec.base import Shape
from cnntune.spec.sections.audio import WHISPER_BANDS
from cnntune.spec.sections.dataset import DatasetInfo

_COVARIANCE_DEPTHS = (0.4, 0.65)
"""Covariance is pooled this far along the blocks, where they see texture and their maps are still large."""
_COVARIANCE_CHANNELS = 80
"""The most channels that a covariance is taken of. They make 3,240 features, and a head's cost grows with those."""
_SMALLEST_VARIANCE = 1e-12
_LAYERS_OF_A_CURVE = 2
"""An activation such as swish runs as a gate and a product, beside its layer."""


def _pixel_scaling(mean: tuple[float, ...], spread: tuple[float, ...]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The scale and the offset that standardise pixels of 0 to 255."""
    return tuple(1 / (255 * each) for each in spread), tuple(-m / s for m, s in zip(mean, spread, strict=True))


_IMAGENET_SCALE, _IMAGENET_OFFSET = _pixel_scaling(IMAGENET_MEAN, IMAGENET_SPREAD)


class BlocksSize(NamedTuple):
    """The output's shape and the cost of some operations, for one sample."""

    shape: Shape
    """Of the last operation's output."""
    parameter_count: int = 0
    flops: int = 0
    tapped: int = 0
    """How many values its taps give."""
    channels: int = 0
    values: int = 0
    curved_values: int = 0
    layers: int = 0
    """These four are as in `ModelSize`."""

    def plus_costs_of(self, other: "BlocksSize") -> "BlocksSize":
        """This shape, with each of the counts added up."""
        return BlocksSize(self.shape, *(own + more for own, more in zip(self[1:], other[1:], strict=True)))

    @property
    def width(self) -> int:
        """The length of a row of features: the taps' values, and then the output's."""
        return self.tapped + prod(self.shape)


@dataclass(frozen=True)
class InputAdapter:
    """How a sample becomes what backbones were trained on: three standardised channels."""

    shape: Shape
    scale: tuple[float, ...] = _IMAGENET_SCALE
    offset: tuple[float, ...] = _IMAGENET_OFFSET
    zoom: tuple[float, float] = (1.0, 1.0)
    """The zoom of the height and of the width. At 2, the middle half is kept."""
    is_speech: bool = False
    """A speech backbone takes its spectrogram as it is."""

    @classmethod
    def of_pixels(cls, shape: Shape, backbone: Backbone) -> Self:
        """The adapter for pixels of 0 to 255."""
        return cls(shape, *_pixel_scaling(backbone.pixel_mean, backbone.pixel_spread))

    @classmethod
    def of(cls, info: DatasetInfo, backbone: Backbone, scale: Literal["auto", "none"] | float = "auto") -> Self:
        """The adapter for a data set, where `scale` is the spec's `dataset.scale`.

        With `auto`, pixels are standardised as the backbone's were, and other values by their own mean and variance.
        """
        if backbone.most_frames:
            return cls(info.shape, is_speech=True)
        if scale != "auto":
            factor = 1.0 if scale == "none" else scale
            return cls(info.shape, (factor,) * 3, (0.0,) * 3)
        if info.kind == "images" and info.dtype == "uint8":
            return cls.of_pixels(info.shape, backbone)
        copies = 3 // info.shape[2]
        factors = tuple(max(variance, _SMALLEST_VARIANCE) ** -0.5 for variance in info.variance)
        offsets = tuple(-mean * factor for mean, factor in zip(info.mean, factors, strict=True))
        return cls(info.shape, factors * copies, offsets * copies)

    @property
    def margins(self) -> tuple[int, int]:
        """The rows that zooming cuts off at the top and the bottom, and the columns at each side."""
        rows, columns = (int(length * (1 - 1 / zoom) / 2) for length, zoom in zip(self.shape, self.zoom, strict=False))
        return rows, columns

    @property
    def zoomed_size(self) -> tuple[int, int]:
        rows, columns = self.margins
        return self.shape[0] - 2 * rows, self.shape[1] - 2 * columns

    def pooling(self, side: int) -> tuple[int, int]:
        """The window to average over before resizing, which would skip pixels if it shrank by more than two."""
        height, width = self.zoomed_size
        return ceil(height / (2 * side)), ceil(width / (2 * side))


@dataclass(frozen=True)
class BlockRange:
    """A backbone's blocks from `start` up to `stop`, as in a slice, at the resolution `side`."""

    name: str
    """The architecture's name in the catalogue."""
    side: int
    start: int = 0
    stop: int | None = None
    covariance: bool = False
    """Whether two middle blocks add the covariance of their channels to the features."""
    length: int | None = None
    """How many blocks a backbone that is cut short has. None is all of them."""

    @property
    def all_blocks(self) -> tuple[op.Block, ...]:
        """The backbone's blocks, with those before `start` and after `stop`."""
        if self.covariance:
            return _with_covariance(self.name, self.length)
        return blocks_of(self.name, self.length)

    @property
    def operations(self) -> op.Block:
        return tuple(each for block in self.all_blocks[self.start : self.stop] for each in block)

    @property
    def input_shape(self) -> Shape:
        """What the block at `start` takes. For the first block, that is the input adapter's output."""
        if self.start:
            return BlockRange(self.name, self.side, 0, self.start, length=self.length).size.shape
        if is_for_speech(self.name):
            return self.side, WHISPER_BANDS
        return self.side, self.side, 3

    @cached_property
    def size(self) -> BlocksSize:
        return _size_of(self)


@cache
def _with_covariance(name: str, length: int | None) -> tuple[op.Block, ...]:
    blocks = list(blocks_of(name, length))
    for depth in _COVARIANCE_DEPTHS:
        index = int(depth * len(blocks))
        # The number of channels is the same at any resolution.
        channels = min(BlockRange(name, 224, 0, index + 1).size.shape[-1], _COVARIANCE_CHANNELS)
        blocks[index] += (op.Tap(f"covariance{index}", (op.Covariance("pairs", channels),)),)
    return tuple(blocks)


@lru_cache(maxsize=4096)
def _size_of(block_range: BlockRange) -> BlocksSize:
    return _through(block_range.operations, block_range.input_shape)


def _through(block: op.Block, shape: Shape) -> BlocksSize:
    total = BlocksSize(shape)
    for operation in block:
        size = _with_own_work(operation, size_after(operation, total.shape))
        total = size.plus_costs_of(total)
    return total


def _with_own_work(operation: op.Operation, size: BlocksSize) -> BlocksSize:
    """Adds what the operation itself writes to what the operations inside it do."""
    if isinstance(operation, op.Tap):
        return size
    written = prod(size.shape)
    size = size._replace(values=size.values + written, layers=size.layers + 1)
    if isinstance(operation, op.Conv | op.TimeConv | op.Dense):
        size = size._replace(channels=size.channels + size.shape[-1])
    if getattr(operation, "activation", None) not in (None, "relu"):
        size = size._replace(curved_values=size.curved_values + written, layers=size.layers + _LAYERS_OF_A_CURVE)
    return size


def size_after(operation: op.Operation, shape: Shape) -> BlocksSize:  # noqa: C901 - a case each
    """An operation's size on an input of `shape`.

    Parameters are counted as the Keras layers have them. A multiplication with a weight, or in attention, is two FLOPs.
    """
    *places, channels = shape
    match operation:
        case op.Conv(filters=filters, kernel=kernel, stride=stride):
            places = [(side + 2 * operation.padding - kernel) // stride + 1 for side in places]
            if filters is None:
                filters = channels
                weights = kernel**2 * channels
            else:
                weights = kernel**2 * channels * filters
            return BlocksSize((*places, filters), weights + filters, 2 * weights * prod(places))
        case op.TimeConv(filters=filters, stride=stride):
            steps = ceil(places[0] / stride)
            weights = 3 * channels * filters
            return BlocksSize((steps, filters), weights + filters, 2 * weights * steps)
        case op.Positions():
            # Keras adds positions as the bias of a dense layer, whose identity kernel counts too. So does `Tokens`.
            return BlocksSize(shape, (channels + places[0]) * channels, 2 * places[0] * channels**2)
        case op.Dense(units=units):
            return BlocksSize((*places, units), (channels + 1) * units, 2 * prod(shape) * units)
        case op.LayerNorm():
            return BlocksSize(shape, 2 * channels)
        case op.MaxPool():
            return BlocksSize((*((side + 1) // 2 for side in places), channels))
        case op.Residual():
            return _through(operation.body, shape).plus_costs_of(_through(operation.shortcut, shape))
        case op.Gate():
            return _through(operation.body, (1, 1, channels))._replace(shape=shape)
        case op.Tokens():
            tokens = prod(places) + int(operation.has_class_token)
            return BlocksSize((tokens, channels), (channels + tokens) * channels, 2 * tokens * channels**2)
        case op.Attention():
            return BlocksSize(shape, 4 * (channels + 1) * channels, 4 * prod(shape) * (2 * channels + places[0]))
        case op.AttentionPool():
            return BlocksSize((channels,), 4 * (channels + 1) * channels, 4 * (prod(shape) + channels) * channels)
        case op.Covariance(channels=kept):
            return BlocksSize((kept * (kept + 1) // 2,), 0, 2 * prod(places) * kept**2)
        case op.Tap():
            body = _through(operation.body, shape)
            return body._replace(shape=shape, tapped=body.width)
        case op.Pool():
            if len(places) == 1 and operation.has_class_token:
                return BlocksSize((2 * channels,))
            return BlocksSize((channels,))

"""A model's size, and what that predicts of its file: the megabytes, and the milliseconds for one sample.

Both are linear in the fields of `ModelSize`. The factors are the format's `_Costs` and the machine's `Pace`:

bytes    weight_bytes x parameter_count + channel_bytes x channels + layer_bytes x layers + the card
seconds  seconds_a_flop x flops + seconds_a_value x (values + curve_passes x curved_values) + layer_seconds x layers

`benchmarks/footprint.py` holds these predictions against real files.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, Self

from cnntune.spec.network.blueprint import Blueprint
from cnntune.spec.sections.deploy import Deploy


class ModelSize(NamedTuple):
    """The counts that a model's limits, its file's size and its speed are judged by."""

    parameter_count: int
    flops: int
    """For one sample's forward pass."""
    channels: int = 0
    """The output channels of all layers with weights. An integer file holds a scale and a bias for each."""
    values: int = 0
    """How many numbers its layers write for one sample. Narrow layers spend their time on that, not on FLOPs."""
    curved_values: int = 0
    """How many of those pass through an activation that is not fused into their layer, as ReLU is."""
    layers: int = 0
    resumable: bool = True
    """False where going on from a checkpoint costs the earlier epochs again, as with a user's own `fit`."""
    epochs: int | None = None
    """How many the model's own `fit` trains for. It takes the place of `training.epochs`."""

    @classmethod
    def of(cls, blueprint: Blueprint) -> Self:
        layers = list(blueprint.leaves())
        channels = sum(layer.output_shape[-1] for layer in layers if layer.flops)
        fused = ("BatchNormalization", "Activation", "ReLU", "Dropout", "Flatten")
        values = sum(prod(layer.output_shape) for layer in layers if layer.type not in fused)
        return cls(blueprint.parameter_count, blueprint.flops, channels, values, layers=len(layers))

    @classmethod
    def of_ensemble(cls, members: Sequence["ModelSize"]) -> Self:
        return cls(
            parameter_count=sum(member.parameter_count for member in members),
            flops=sum(member.flops for member in members),
            channels=sum(member.channels for member in members),
            values=sum(member.values for member in members),
            curved_values=sum(member.curved_values for member in members),
            layers=sum(member.layers for member in members),
        )

    def on_windows(self, count: int) -> Self:
        """The size of the same model when it is run on `count` windows of each sample."""
        return self._replace(
            flops=count * self.flops, values=count * self.values, curved_values=count * self.curved_values
        )


class Pace(NamedTuple):
    """How quick a runtime is on one thread of some machine. The defaults are LiteRT's on a core with AVX2."""

    seconds_a_flop: float = 9e-12
    seconds_a_value: float = 9e-10


FASTEST_PACE = Pace(*(seconds / 4 for seconds in Pace()))
"""Stands in until a worker has timed its runtime. A model that is too slow at this pace is too slow anywhere."""


class Footprint(NamedTuple):
    """A delivered file's size, and its time for one sample."""

    megabytes: float
    milliseconds: float


class _Costs(NamedTuple):
    """What each of a model's parts costs in one kind of file."""

    weight_bytes: float
    channel_bytes: float
    layer_bytes: float
    curve_passes: float
    """An activation such as swish takes as long as writing its values this many times."""
    layer_seconds: float


_COSTS = {
    ("keras", False): _Costs(4, 0, 3000, 0.3, 1e-5),
    ("onnx", False): _Costs(4, 0, 500, 2.0, 2e-6),
    ("tflite", False): _Costs(4, 0, 400, 0.2, 5e-7),
    ("onnx", True): _Costs(1, 14, 1000, 3.0, 5e-6),
    ("tflite", True): _Costs(1, 28, 300, 0.2, 5e-7),
}
"""By format, and whether it is all integers."""
_CARD_BYTES = 8000
"""An allowance for the model's card, which every delivered file holds."""
_CAUTION = 1.1
"""A predicted time is this much longer than the likeliest, since a winner that is too slow cannot be delivered."""


def predict_footprint(size: ModelSize, deploy: Deploy, pace: Pace) -> Footprint:
    """Predicts the size and the speed of the file that `deploy` asks for.

    >>> predict_footprint(ModelSize(1_000_000, 2 * 10**8), Deploy(format="tflite", integer=True), Pace()).megabytes
    1.008
    """
    costs = _COSTS[deploy.format, deploy.integer]
    file_bytes = costs.weight_bytes * size.parameter_count + costs.channel_bytes * size.channels
    file_bytes += costs.layer_bytes * size.layers + _CARD_BYTES
    values = size.values + costs.curve_passes * size.curved_values
    seconds = pace.seconds_a_flop * size.flops + pace.seconds_a_value * values + costs.layer_seconds * size.layers
    return Footprint(file_bytes / 1e6, 1000 * _CAUTION * seconds)

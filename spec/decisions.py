"""What a policy asks for, and `models/attempts.py` carries out."""

from dataclasses import dataclass, field
from typing import Any

from cnntune.spec.base import Params
from cnntune.spec.footprint import Footprint


@dataclass(frozen=True)
class Estimate:
    """What is known of a point before it is trained."""

    epochs: int
    """Its full length. A trial that gets there is completed."""
    flops: int
    """Of one sample's forward pass."""
    parameter_count: int
    batch_size: int | None = None
    """None where the trainer chooses it."""
    receptive_share: float = 1.0
    """How much of the input its features see before they are pooled globally, up to 1."""
    resumable: bool = True
    """False where going on from a checkpoint costs the earlier epochs again. Such a trial is never paused."""
    footprint: Footprint | None = None
    """The size and the speed that its exported file is expected to have."""


@dataclass(frozen=True)
class Start:
    """Trains a new point. At `until_epoch` the trial is paused, unless that is its full length."""

    params: Params
    until_epoch: int
    note: dict[str, Any] = field(default_factory=dict)
    """What the policy wants to remember. It is stored with the trial, as JSON."""
    parent: int | None = None
    """A trial of the same shapes and length, whose last checkpoint and epochs so far the new one takes over."""


@dataclass(frozen=True)
class Resume:
    """Trains a paused trial on from its checkpoint."""

    number: int
    until_epoch: int
    note: dict[str, Any] | None = None
    """Replaces the trial's note. None keeps it."""

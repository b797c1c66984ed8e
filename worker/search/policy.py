"""The contract of every policy.

A policy is disposable: all it knows is in the `Situation`, which is rebuilt from SQL for each decision, and it answers
with a plain value that someone else carries out. Several workers may ask at once. A decision is refused, and asked for
again, if its point was started or its trial resumed meanwhile. What a policy must remember goes in a trial's note.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from cnntune.spec.base import Params
from cnntune.spec.decisions import Estimate as Estimate
from cnntune.spec.decisions import Resume as Resume
from cnntune.spec.decisions import Start as Start
from cnntune.spec.language.space import Space
from cnntune.spec.states import StopReason, TrialState

Json = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """What stays the same all through a search."""

    space: Space
    maximize: bool
    seed: int
    estimate: Callable[[Params], Estimate | None]
    """Gives a point's size and length, or None if it is infeasible: its shapes are impossible, or it is over a limit.

    Cached. A new point costs about 0.3 ms, or a Keras build of 50 ms or more where `costly_estimates` is set.
    """
    costly_estimates: bool = False
    samples: int = 0
    """The size of the data set, which says how long an epoch is before one has been timed. 0 where it is not known."""

    @property
    def sign(self) -> int:
        """The factor that turns a score into a merit, for which more is always better."""
        return 1 if self.maximize else -1


@dataclass(frozen=True)
class TrialSnapshot:
    """What a policy sees of one trial."""

    number: int
    params: Params
    state: TrialState
    curve: Sequence[float]
    """The objective after each epoch so far. The trial's score is the best of these."""
    seconds: float
    """The time of those epochs together."""
    setup_seconds: float
    """Building and tracing, over all attempts."""
    until_epoch: int
    """The epoch at which it pauses or ends next."""
    note: Json = field(default_factory=dict)
    """What the policy stored with the trial when it last started or resumed it."""
    inference_ms: float = 0.0
    """The time to predict one sample. 0 where that has not been measured."""
    mixed_precision: bool = False


@dataclass(frozen=True)
class Situation:
    """The state of a search at one decision."""

    trials: Sequence[TrialSnapshot]
    """By number, from 1. Some may be the user's own starting points, which no policy chose."""
    trials_left: int | None
    """How many more may start. None where the budget does not say."""
    seconds_left: float | None
    workers: int
    earlier: Sequence[TrialSnapshot] = ()
    """Trials of an earlier search at points of this space: to learn from, never to resume."""
    salt: int = 0
    """0, or a random number if this worker's last decision was refused because another worker made the same one.

    A policy mixes the salt into its draws, so that workers that collided choose differently the next time.
    """


@dataclass(frozen=True)
class Wait:
    """Nothing to do until a pending trial ends. Only valid while there is one."""


@dataclass(frozen=True)
class Finish:
    """Nothing is left to do. Only valid while no trial is pending. Paused trials become `stopped`."""

    reason: StopReason


Action = Start | Resume | Wait | Finish


@dataclass(frozen=True)
class Decision:
    """A policy's answer: what the free worker does next."""

    action: Action
    drop: Sequence[int] = ()
    """Paused trials that will never be resumed: they become `stopped`, and their checkpoints are deleted."""


class Policy(Protocol):
    """A search algorithm. It may cache between decisions, but a new instance must decide as a kept one does."""

    def decide(self, situation: Situation) -> Decision: ...

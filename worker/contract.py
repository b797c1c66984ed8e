"""What a trainer is given and what it gives back. A trainer knows nothing of SQL, the queue or the store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from cnntune.runtime.hardware import Share
from cnntune.runtime.weights import fetch
from cnntune.spec.base import Params
from cnntune.spec.errors import InputError
from cnntune.spec.footprint import Footprint, ModelSize, Pace
from cnntune.spec.glances import Glance
from cnntune.spec.language.space import Space
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.deploy import Deploy
from cnntune.spec.wire.reports import Comparison, Evaluation, LearningCurve, Profile, Suspect

Arrays = dict[str, NDArray[Any]]
"""Named copies that training never touches again. They are stored, so their names and order are a format."""


@dataclass(frozen=True)
class Workspace:
    """What a trainer has to work with. A trainer class takes it as its only argument."""

    share: Share
    cache: Path
    """A folder that outlives the trainer, for remembered measurements."""
    code: dict[str, Path]
    """The Python files that the operator registered, by the file name that specs use."""
    show_life: Callable[[], None] = lambda: None
    """Called often during any long work that has no monitor, so that it does not count as a hang."""
    weights: Callable[[str], Path] = fetch
    """Finds a backbone's pretrained weights by its name."""
    cache_bytes: float = 50e9
    """The bound on the features in `cache`."""


@dataclass(frozen=True)
class Assignment:
    plan: SearchPlan
    data: Path
    """The packed set's folder."""
    trial_id: str
    params: Params
    seed: int
    """Fixes the first weights, the data order, dropout and augmentation."""
    profile: Profile | None = None
    """From earlier attempts. The trainer adds to it."""
    memory_kills: int = 0
    """How often the kernel has killed a trainer in this trial: each time, the micro-batch has to be smaller."""
    fold: int | None = None
    """The one that validates, counted from 0."""
    refit: bool = False
    """The validation samples are trained on too, so their scores mean nothing."""
    curve: Sequence[float] = ()
    """What plateaus and early stopping go by for the first epochs, in place of the scores that it gets itself."""
    glance: Glance | None = None
    """It reads only this much of the data. The plan has the shape that results."""
    inherited_epochs: int = 0
    """A state after this many epochs is a parent's, which trained with other values."""
    handover: Path | None = None
    """That of the search which this one continues."""


@dataclass(frozen=True)
class Trained:
    assignment: Assignment
    weights: Arrays


@dataclass(frozen=True)
class Selection:
    members: tuple[int, ...]
    """The places of the chosen candidates, from 0, which is always the first of them."""
    thresholds: dict[str, float]
    score: float | None
    """The objective of their mean on validation data, where the task can measure it."""


@dataclass(frozen=True)
class Review:
    """As the fields of `Evaluation`."""

    suspects: tuple[Suspect, ...] = ()
    learning_curve: LearningCurve | None = None
    comparison: Comparison | None = None


@dataclass(frozen=True)
class EpochReport:
    epoch: int
    seconds: float
    metrics: dict[str, float]
    """Finite, and with the objective among them."""
    profile: Profile
    state: Callable[[], Arrays]
    """All that a resumed trial needs to go on exactly as it would have. Valid only during the report."""
    weights: Callable[[], Arrays]
    """What `export` needs. Valid only during the report."""


class Monitor(Protocol):
    """Both methods return at once: writing happens on another thread."""

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        """Called between executions, in validation too. False abandons the epoch."""

    def on_epoch(self, report: EpochReport) -> bool:
        """False ends the attempt."""


class DivergedError(Exception):
    """The loss is no longer finite, or has exploded."""


class OutOfMemoryError(Exception):
    """Not even one sample fits."""


class FatalSearchError(Exception):
    """No trial of this search can succeed, as the user's code has said or shown. The search ends with this message."""


class CodeError(InputError):
    """The user's file is missing from this worker, or cannot be imported. That says nothing about any point."""


class Trainer(Protocol):
    """Any method may raise FatalSearchError or CodeError."""

    device: str
    """In words, for the list of workers."""

    def train(self, assignment: Assignment, state: Arrays | None, monitor: Monitor) -> bool:
        """Trains on from `state`. True if the recipe ran to its end or stopped early, False if the monitor ended it."""

    def choose(
        self, candidates: Iterable[Sequence[Trained]], allowed: Callable[[Sequence[int]], bool]
    ) -> Selection | None:
        """An ensemble and its thresholds, on validation data. None if the winner cannot be run on samples.

        Each candidate is a trial's fits, the winner's first, and is passed over if it has none.
        """

    def export(
        self,
        assignment: Assignment,
        weights: Arrays,
        path: Path,
        *,
        evaluate: bool,
        others: Sequence[Trained] = (),
        thresholds: Mapping[str, float] | None = None,
    ) -> Evaluation | None:
        """Writes a plain `.keras` file that takes raw input, and gives the mean of this model and the `others`.

        With `evaluate`, scores it on the test split or, without one, on validation samples that it has not seen.
        """

    def review(self, winner: Trained, frozen: Assignment | None, keras_file: Path) -> Review:
        """What to do next, for a model that `export` has written and scored.

        `frozen` is the search's best solved head, if it has one. Its features have learned nothing from the labels.
        """

    def pace(self, deploy: Deploy) -> Pace:
        """How quick that format's runtime is on this machine. Raises SetupError if it is not installed."""

    def write_file(self, assignment: Assignment, keras_file: Path, out: Path) -> Footprint:
        """Converts an exported model, which has its card, as `search.deploy` asks. Returns what it measured of that.

        Raises CnntuneError if the model does not convert.
        """

    def validate_file(self, trained: Trained, file: Path) -> tuple[float, float]:
        """The validation scores of a model and of its converted file, signed so that more is better."""

    def evaluate_file(
        self, members: Sequence[Assignment], file: Path, thresholds: Mapping[str, float]
    ) -> Evaluation | None:
        """As `export` scores a model. The Keras model's `thresholds` are chosen anew, and go into the card."""

    def discover_space(self, plan: SearchPlan) -> Space:
        """The parameters that the plan's hypermodel declares. Raises InputError if it cannot be searched."""

    def measure(self, plan: SearchPlan, params: Params) -> ModelSize | None:
        """A hypermodel's size at one point, or None if it cannot be built there."""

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
    """One model to train: a trial's point and seed, and the samples that it trains on."""

    plan: SearchPlan
    data: Path
    """The packed set's folder."""
    trial_id: str
    params: Params
    seed: int
    """Fixes the first weights, the data order, dropout and augmentation."""
    profile: Profile | None = None
    """The profile of earlier attempts, which the trainer adds to."""
    memory_kills: int = 0
    """How often the system has killed a trainer for memory in this trial. Each kill shrinks the micro-batch."""
    fold: int | None = None
    """The fold that validates, counted from 0."""
    refit: bool = False
    """Whether the validation samples are trained on too. Their scores then mean nothing."""
    curve: Sequence[float] = ()
    """Scores for the first epochs, which plateaus and early stopping go by in place of this model's own."""
    inherited_epochs: int = 0
    """How many epochs the trial took over from a parent. The checkpoint after them holds the parent's learning rate."""
    handover: Path | None = None
    """The `Handover` of the earlier search that this search continues."""


@dataclass(frozen=True)
class Trained:
    """A trained model: what it was trained from, and the weights that resulted."""

    assignment: Assignment
    weights: Arrays


@dataclass(frozen=True)
class Selection:
    """The ensemble and the thresholds that `Trainer.choose` picked."""

    members: tuple[int, ...]
    """The indices of the chosen candidates. The first is always 0, the winner."""
    thresholds: dict[str, float]
    score: float | None
    """The objective of the members' mean prediction on validation data, where the task can measure it."""


@dataclass(frozen=True)
class Review:
    """Findings about the delivered model and its data. Each is copied into the field of `Evaluation` with its name."""

    suspects: tuple[Suspect, ...] = ()
    learning_curve: LearningCurve | None = None
    comparison: Comparison | None = None


@dataclass(frozen=True)
class EpochReport:
    """One finished epoch, as the monitor is told of it."""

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
    """Receives a trial's progress, and can stop it. Both methods return at once: another thread does the writing."""

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        """Called between calls into TensorFlow, in validation too. Returning False abandons the epoch."""

    def on_epoch(self, report: EpochReport) -> bool:
        """Called after each epoch. Returning False ends the attempt."""


class DivergedError(Exception):
    """The loss is no longer finite, or has exploded."""


class OutOfMemoryError(Exception):
    """Not even one sample fits."""


class FatalSearchError(Exception):
    """No trial of this search can succeed, as the user's code has said or shown. The search ends with this message."""


class CodeError(InputError):
    """The user's file is missing from this worker, or cannot be imported. That says nothing about any point."""


class Trainer(Protocol):
    """Trains, scores and exports models on one device. Any method may raise FatalSearchError or CodeError."""

    device: str
    """The device's name, for the list of workers."""

    def train(self, assignment: Assignment, state: Arrays | None, monitor: Monitor) -> bool:
        """Trains on from `state`. True if the recipe ran to its end or stopped early, False if the monitor ended it."""

    def choose(
        self, candidates: Iterable[Sequence[Trained]], allowed: Callable[[Sequence[int]], bool]
    ) -> Selection | None:
        """Picks an ensemble and its thresholds on validation data. None if the winner cannot be run on samples.

        A candidate is one trial's models, one for each fold or repeat. The winner comes first, and a candidate without
        models is skipped. `allowed` says whether the candidates at some indices may form the ensemble.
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
        """Looks for doubtful labels and other next steps, for a model that `export` has written and scored.

        `frozen` is the search's best solved head, if it has one. Its features have learned nothing from the labels.
        """

    def pace(self, deploy: Deploy) -> Pace:
        """The speed of the runtime for `deploy.format` on this machine. Raises SetupError if it is not installed."""

    def write_file(self, assignment: Assignment, keras_file: Path, out: Path) -> Footprint:
        """Converts an exported model, which already has its card, as `search.deploy` asks, and measures the result.

        Raises CnntuneError if the model does not convert.
        """

    def validate_file(self, trained: Trained, file: Path) -> tuple[float, float]:
        """The validation scores of a model and of its converted file, signed so that more is better."""

    def evaluate_file(
        self, members: Sequence[Assignment], file: Path, thresholds: Mapping[str, float]
    ) -> Evaluation | None:
        """Scores a converted file as `export` scores a model.

        The Keras model's `thresholds` are chosen again for the file, and go into its card.
        """

    def discover_space(self, plan: SearchPlan) -> Space:
        """The parameters that the plan's hypermodel declares. Raises InputError if it cannot be searched."""

    def measure(self, plan: SearchPlan, params: Params) -> ModelSize | None:
        """A hypermodel's size at one point, or None if it cannot be built there."""

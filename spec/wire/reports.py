"""What a trainer reports: epochs, where a trial's time went, and how the winner did."""

from datetime import datetime
from typing import Literal

from cnntune.spec.base import Payload
from cnntune.spec.sections.deploy import FileFormat


class Epoch(Payload):
    epoch: int
    """Counted from 1."""
    finished_at: datetime
    seconds: float
    """Training and validation, without building and tracing."""
    metrics: dict[str, float]


class GlanceScore(Payload):
    """Of a throwaway epoch on fewer samples or smaller pictures. It steers `auto`, and is never a trial's score."""

    score: float
    seconds: float


class Profile(Payload):
    """Covers the whole trial, over all its attempts."""

    samples_per_second: float = 0.0
    seconds: dict[str, float] = {}
    """By part: input_wait, compute, callbacks, tracing, validation, checkpoints."""
    peak_memory_bytes: int = 0
    batch_size: int = 0
    micro_batch_size: int = 0
    steps_per_execution: int = 0
    mixed_precision: bool = False
    inference_ms: float | None = None
    """For one sample, in a batch."""
    file_megabytes: float | None = None
    """As predicted for the model's file: that of `search.deploy`, or else the Keras file."""
    file_milliseconds: float | None = None
    """As predicted for one sample in the runtime of `search.deploy`."""
    advice: tuple[str, ...] = ()
    engine: str = ""
    """`keras`, `fast`, `backbone` or `evolution`. Empty for a trial of 0.1.0."""
    engine_reason: str = ""
    input_scaling: str = ""
    """For a hypermodel: what is done to the samples before it, in words."""
    warnings: tuple[str, ...] = ()
    glance: GlanceScore | None = None


class ClassReport(Payload):
    name: str
    precision: float
    recall: float
    f1: float
    average_precision: float | None = None
    """For a tag of multi-label data."""
    samples: int
    threshold: float | None = None
    """The probability from which it is predicted, where one was chosen for it."""


class TargetReport(Payload):
    """One target of a regression. Errors are in the target's own units."""

    name: str
    r2: float
    """The share of its variance that the model explains: 1 is perfect, and 0 is as good as the best constant."""
    mae: float
    """The mean absolute error."""
    guess_mae: float
    """That of always answering the training samples' mean."""


class Scatter(Payload):
    """Predicted against true, for one target of a regression."""

    name: str
    points: tuple[tuple[float, float], ...]
    """The true value and the predicted one, for a few hundred samples."""


class Mistake(Payload):
    sample: int
    """Its index in the data set."""
    source: str | None = None
    """Its file or row, where the data set remembers them."""
    label: str
    """For multi-label data its tags, and for a regression its numbers, separated by commas. So is `predicted`."""
    predicted: str
    confidence: float | None = None
    """None for a regression."""


class Curves(Payload):
    """Of one class or tag against the rest, as its threshold falls."""

    name: str
    roc: tuple[tuple[float, float], ...]
    """The false positive rate, and the recall."""
    precision_recall: tuple[tuple[float, float], ...]
    """The recall, and the precision."""


class Guess(Payload):
    """The best that a model can do without looking at the sample, beside what this one does."""

    description: str
    """Such as "always answering 'cat'"."""
    metric: str
    """The objective, unless a guess could max that out, as it can recall."""
    score: float
    model_score: float
    is_beaten: bool
    """By more than chance."""


class Subset(Payload):
    """The score on some of the samples."""

    samples: int
    score: float


class Finding(Payload):
    """One statement of the verdict on a delivered model."""

    tone: Literal["plain", "warning", "bad"] = "plain"
    """`bad`: the model should not be used as it is."""
    text: str


class Suspect(Payload):
    """A sample whose label is probably wrong. Labels are written as in `samples.csv`."""

    sample: int
    path: str
    label: str
    suggested: str
    side: Literal["train", "val", "test"]
    doubt: float
    """From 0 to 1. For a regression, the error in standard deviations of the target."""


class LearningCurve(Payload):
    """The validation score of a linear head that learns from more and more of the training samples."""

    metric: str
    samples: tuple[int, ...]
    scores: tuple[float, ...]
    is_rising: bool
    """By more than chance, from a quarter of the samples to all."""


class Difference(Payload):
    """A sample that two models answer differently."""

    source: str | None
    label: str
    answer: str
    other_answer: str


class Comparison(Payload):
    """A model beside another, on the same samples."""

    metric: str
    samples: int
    score: float
    other_score: float
    interval: tuple[float, float]
    """95%, for `score` less `other_score`. It is drawn in pairs, so it is far narrower than each score's own."""
    is_better: bool | None
    """None where the interval holds 0."""
    differing: int
    differences: tuple[Difference, ...] = ()
    """The first thousand. For a regression, those where the answers are furthest apart."""


class DeployedFile(Payload):
    """The file that `search.deploy` asked for, as measured."""

    format: FileFormat
    integer: bool
    megabytes: float
    milliseconds: float
    """The median for one sample, on one thread of the worker's machine."""
    exceeded_limit: str | None = None
    """The key of `search.deploy` that it breaks, where no trial's file was within the limits."""
    keras_score: float | None = None
    """That of `best.keras` on the same samples, where the evaluation is of a converted file."""


class Evaluation(Payload):
    """The delivered model's one pass over the test split or, where there is none, over the validation samples."""

    split: Literal["test", "validation"] = "test"
    samples: int
    score: float
    """The search's objective, on these samples."""
    metric: str | None = None
    """What `score` is instead, where only a hypermodel's own loop can measure the objective."""
    interval: tuple[float, float]
    """95%, for `score`."""
    metrics: dict[str, float]
    verdict: tuple[Finding, ...] = ()
    """What the model is, how good, and what is wrong with it, in sentences. Empty for a search of 0.2.0 or earlier."""
    guess: Guess | None = None
    unfamiliar: Subset | None = None
    """The quarter of the samples that look least like any training sample."""
    targets: tuple[TargetReport, ...] = ()
    """For a regression."""
    scatters: tuple[Scatter, ...] = ()
    """For its first targets."""
    confusion_matrix: tuple[tuple[int, ...], ...] = ()
    """A row for each true class, a column for each predicted one. Empty unless each sample has one class."""
    confusion_cells: tuple[tuple[int, int, int], ...] = ()
    """The same matrix, as the true class, the predicted class and the count of each cell that is not 0."""
    classes: tuple[ClassReport, ...] = ()
    mistakes: tuple[Mistake, ...] = ()
    """The most confident ones first or, for a regression, the largest."""
    curves: tuple[Curves, ...] = ()
    """For the positive one of two classes, or else for the first hundred classes or tags that are present."""
    warnings: tuple[str, ...] = ()
    file: DeployedFile | None = None
    suspects: tuple[Suspect, ...] = ()
    """From every split, the worst first."""
    learning_curve: LearningCurve | None = None
    comparison: Comparison | None = None
    """With the model of `search.continue_from`, or that of `--against`."""


class Assessment(Evaluation):
    """What `evaluate` finds: the report of a test split, over all of some labelled data. `metric` is always set."""

    unknown_classes: dict[str, int] = {}
    """Those that the model does not know, with their samples. Such a sample is left out, and such a tag ignored."""
    trained_on: Subset | None = None
    """The samples that the model learned from, if it had any of them. Their score says nothing about new ones."""
    unseen: Subset | None = None
    """Those that it neither learned from nor was chosen by. None if there are none, or it has no record of them."""


class Member(Payload):
    """One trial's part in the delivered model."""

    trial: int
    epoch: int
    fits: tuple[int, ...] = (0,)
    """Which of the models of its folds and repeats, counted from 0. Empty if it was trained again instead."""

    @property
    def refitted(self) -> bool:
        return not self.fits


class Delivery(Payload):
    """What the delivered model is, where the spec asks for more than one trial's one model."""

    members: tuple[Member, ...]
    """The winner first. Their models are averaged."""
    parameter_count: int
    thresholds: dict[str, float] = {}
    summary: tuple[str, ...] = ()
    """The same in sentences, with what could not be done."""

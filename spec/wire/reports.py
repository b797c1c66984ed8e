"""What a trainer reports: epochs, where a trial's time went, and how the winner did."""

from datetime import datetime
from typing import Literal

from cnntune.spec.base import Payload
from cnntune.spec.sections.deploy import FileFormat


class Epoch(Payload):
    """One finished epoch of a trial."""

    epoch: int
    """Counted from 1."""
    finished_at: datetime
    """When it ended."""
    seconds: float
    """The time of its training and validation, without building and tracing."""
    metrics: dict[str, float]
    """Each logged metric by name, such as `loss` and `val_accuracy`."""


class GlanceScore(Payload):
    """The result of a glance: a throwaway epoch on less data, as version 0.2.0 took. It is never a trial's score."""

    score: float
    """The objective after the glance."""
    seconds: float
    """How long the glance took."""


class Profile(Payload):
    """How fast a trial trained and what it cost, over all its attempts."""

    samples_per_second: float = 0.0
    """The training speed."""
    seconds: dict[str, float] = {}
    """The time by part: input_wait, compute, callbacks, tracing, validation, checkpoints."""
    peak_memory_bytes: int = 0
    """The most memory that was in use."""
    batch_size: int = 0
    """The samples in one step of the optimizer."""
    micro_batch_size: int = 0
    """The samples that are computed at once. It is less than a batch where gradients are accumulated."""
    steps_per_execution: int = 0
    """The steps that run in one call of the traced graph."""
    mixed_precision: bool = False
    """Whether it computed in 16-bit floats."""
    inference_ms: float | None = None
    """The milliseconds that predicting takes for one sample, in a batch."""
    file_megabytes: float | None = None
    """The predicted size of the model's file: that of `search.deploy`, or else the Keras file."""
    file_milliseconds: float | None = None
    """The predicted time for one sample in the runtime of `search.deploy`."""
    advice: tuple[str, ...] = ()
    """How it could train faster, in sentences."""
    engine: str = ""
    """`keras`, `fast`, `backbone` or `evolution`. Empty for a trial of 0.1.0."""
    engine_reason: str = ""
    """Why that engine was chosen."""
    input_scaling: str = ""
    """For a hypermodel: what is done to the samples before it, in words."""
    warnings: tuple[str, ...] = ()
    """What looks wrong with the user's model, in sentences."""
    glance: GlanceScore | None = None
    """The result of its glance. Only trials that version 0.2.0 ran can have one."""


class ClassReport(Payload):
    """How well the model finds one class or tag."""

    name: str
    """The class or tag."""
    precision: float
    """Of the samples that were given it, the share that have it."""
    recall: float
    """Of the samples that have it, the share that were given it."""
    f1: float
    """The harmonic mean of precision and recall."""
    average_precision: float | None = None
    """The area under the precision-recall curve, for a tag of multi-label data."""
    samples: int
    """How many samples have it."""
    threshold: float | None = None
    """The probability from which it is predicted, where one was chosen for it."""


class TargetReport(Payload):
    """One target of a regression. Errors are in the target's own units."""

    name: str
    """The target's name."""
    r2: float
    """The share of its variance that the model explains: 1 is perfect, and 0 is as good as the best constant."""
    mae: float
    """The mean absolute error."""
    guess_mae: float
    """The mean absolute error of always answering the training samples' mean."""


class Scatter(Payload):
    """Predicted against true, for one target of a regression."""

    name: str
    """The target's name."""
    points: tuple[tuple[float, float], ...]
    """The true value and the predicted one, for a few hundred samples."""


class Mistake(Payload):
    """A sample that the model answers wrongly."""

    sample: int
    """Its index in the data set."""
    source: str | None = None
    """Its file or row, where the data set remembers them."""
    label: str
    """The true class. For multi-label data its tags, and for a regression its numbers, separated by commas."""
    predicted: str
    """The model's answer, written as `label` is."""
    confidence: float | None = None
    """How sure the model was, from 0 to 1. None for a regression."""


class Curves(Payload):
    """The ROC and precision-recall curves of one class or tag against the rest, as its threshold falls."""

    name: str
    """The class or tag."""
    roc: tuple[tuple[float, float], ...]
    """The false positive rate, and the recall."""
    precision_recall: tuple[tuple[float, float], ...]
    """The recall, and the precision."""


class Guess(Payload):
    """The best that a model can do without looking at the sample, beside what this one does."""

    description: str
    """Such as "always answering 'cat'"."""
    metric: str
    """What both scores measure: the objective, unless a guess could make that perfect, as it can recall."""
    score: float
    """The guess's score."""
    model_score: float
    """The model's score."""
    is_beaten: bool
    """Whether the model is better than the guess by more than chance."""


class Subset(Payload):
    """The score on some of the samples."""

    samples: int
    """How many samples it covers."""
    score: float
    """The score on those samples."""


class Finding(Payload):
    """One statement of the verdict on a delivered model."""

    tone: Literal["plain", "warning", "bad"] = "plain"
    """`bad`: the model should not be used as it is."""
    text: str
    """The statement, in sentences."""


class Suspect(Payload):
    """A sample whose label is probably wrong. Labels are written as in `samples.csv`."""

    sample: int
    """Its index in the data set."""
    path: str
    """Its file or row, by which a correction names it."""
    label: str
    """The label that the data gives it."""
    suggested: str
    """The label that is probably right."""
    side: Literal["train", "val", "test"]
    """The side that it lies on."""
    doubt: float
    """How doubtful its label is, from 0 to 1. For a regression, the error in standard deviations of the target."""


class LearningCurve(Payload):
    """The validation score of a linear head that learns from more and more of the training samples."""

    metric: str
    """What `scores` measure."""
    samples: tuple[int, ...]
    """The numbers of training samples, rising."""
    scores: tuple[float, ...]
    """The score for each of `samples`."""
    is_rising: bool
    """Whether the score improves by more than chance from a quarter of the samples to all."""


class Difference(Payload):
    """A sample that two models answer differently."""

    source: str | None
    """Its file or row, where the data remembers them."""
    label: str
    """Its true label."""
    answer: str
    """This model's answer."""
    other_answer: str
    """The other model's answer."""


class Comparison(Payload):
    """A model beside another, on the same samples."""

    metric: str
    """What both scores measure."""
    samples: int
    """How many samples both models were scored on."""
    score: float
    """This model's score."""
    other_score: float
    """The other model's score."""
    interval: tuple[float, float]
    """The 95% interval of `score` less `other_score`. It is paired, so it is far narrower than each score's own."""
    is_better: bool | None
    """Whether this model is the better one. None where the interval holds 0."""
    differing: int
    """How many samples the models answer differently."""
    differences: tuple[Difference, ...] = ()
    """The first thousand such samples. For a regression, those where the answers are furthest apart."""


class DeployedFile(Payload):
    """The file that `search.deploy` asked for, as measured."""

    format: FileFormat
    """The file's format."""
    integer: bool
    """Whether it computes wholly in 8-bit integers."""
    megabytes: float
    """The file's size."""
    milliseconds: float
    """The median for one sample, on one thread of the worker's machine."""
    exceeded_limit: str | None = None
    """The key of `search.deploy` that it breaks, where no trial's file was within the limits."""
    keras_score: float | None = None
    """The score of `best.keras` on the same samples, where the evaluation is of a converted file."""


class Evaluation(Payload):
    """The delivered model's one pass over the test split or, where there is none, over the validation samples."""

    split: Literal["test", "validation"] = "test"
    """The side that was scored."""
    samples: int
    """How many samples were scored."""
    score: float
    """The search's objective, on these samples."""
    metric: str | None = None
    """What `score` is instead, where only a hypermodel's own loop can measure the objective."""
    interval: tuple[float, float]
    """The 95% confidence interval of `score`."""
    metrics: dict[str, float]
    """Every metric that was measured, by name."""
    verdict: tuple[Finding, ...] = ()
    """What the model is, how good, and what is wrong with it, in sentences. Empty for a search of 0.2.0 or earlier."""
    guess: Guess | None = None
    """The model beside the best answer that ignores the sample."""
    unfamiliar: Subset | None = None
    """The score on the quarter of the samples that look least like any training sample."""
    targets: tuple[TargetReport, ...] = ()
    """For a regression: the errors of each target."""
    scatters: tuple[Scatter, ...] = ()
    """For a regression: predicted against true values, for its first targets."""
    confusion_matrix: tuple[tuple[int, ...], ...] = ()
    """A row for each true class, a column for each predicted one. Empty unless each sample has one class."""
    confusion_cells: tuple[tuple[int, int, int], ...] = ()
    """The same matrix, as the true class, the predicted class and the count of each cell that is not 0."""
    classes: tuple[ClassReport, ...] = ()
    """The precision and recall of each class or tag."""
    mistakes: tuple[Mistake, ...] = ()
    """The wrong answers, the most confident first or, for a regression, the largest."""
    curves: tuple[Curves, ...] = ()
    """For the positive one of two classes, or else for the first hundred classes or tags that are present."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt the score, in sentences."""
    file: DeployedFile | None = None
    """The file that `search.deploy` asked for, as measured."""
    suspects: tuple[Suspect, ...] = ()
    """The samples of every side whose labels are probably wrong, the worst first."""
    learning_curve: LearningCurve | None = None
    """Whether more labelled samples would help."""
    comparison: Comparison | None = None
    """This model beside that of `search.continue_from`, or that of `--against`."""


class Assessment(Evaluation):
    """What `evaluate` finds: the report of a test split, over all of some labelled data. `metric` is always set."""

    unknown_classes: dict[str, int] = {}
    """The classes that the model does not know, with their numbers of samples. Such a sample is left out, and such a
    tag ignored.
    """
    trained_on: Subset | None = None
    """The samples that the model learned from, if it had any of them. Their score says nothing about new ones."""
    unseen: Subset | None = None
    """The samples that the model neither learned from nor was chosen by. None if there are none, or it has no record of
    them.
    """


class Member(Payload):
    """One trial's part in the delivered model."""

    trial: int
    """The trial's number."""
    epoch: int
    """The epoch whose weights are used."""
    fits: tuple[int, ...] = (0,)
    """Which of the models of its folds and repeats, counted from 0. Empty if it was trained again instead."""

    @property
    def refitted(self) -> bool:
        return not self.fits


class Delivery(Payload):
    """What the delivered model is, where the spec asks for more than one trial's one model."""

    members: tuple[Member, ...]
    """The trials whose models are averaged, the winner first."""
    parameter_count: int
    """The number of weights in all of them."""
    thresholds: dict[str, float] = {}
    """The least probability at which a class or tag is chosen, by its name."""
    summary: tuple[str, ...] = ()
    """The same facts in sentences, with what could not be done."""

"""What the REST API sends and the SDK returns."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from cnntune.spec.base import Params, Payload, RequestBody, Shape
from cnntune.spec.errors import Fault
from cnntune.spec.language.space import Space
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import Minutes, TrialCount
from cnntune.spec.states import SearchState, StopReason, TrialState
from cnntune.spec.wire.reports import Delivery, Epoch, Evaluation, Profile

Item = TypeVar("Item")
Role = Literal["read", "write"]
Budget = Literal["max_trials", "max_minutes", "target"]
Detail = Literal["full", "sparse", "brief"]
"""How much of `test` a status holds: all; all but the dense confusion matrix; or only its scores."""


class Page(Payload, Generic[Item]):
    """One page of a list."""

    items: list[Item]
    """The page's entries."""
    next_cursor: str | None = None
    """Pass it as `cursor` to get the next page. None on the last page."""


class ModelInput(Payload):
    """What the exported model takes."""

    shape: Shape
    """The shape of one sample."""
    sample_rate: int | None = None
    """In Hz, for a model of sound."""
    has_timeline: bool = False
    """Its classes or tags can be followed through a longer recording."""

    @classmethod
    def of(cls, info: DatasetInfo) -> "ModelInput":
        rate = info.audio.sample_rate if info.audio else None
        has_timeline = info.is_recorded and bool(info.classes)
        return cls(shape=info.input_shape, sample_rate=rate, has_timeline=has_timeline)


class Progress(Payload):
    """How far a running trial is."""

    epoch: int
    """The epoch in training, counted from 1."""
    step: int
    """The batches done in this epoch."""
    steps: int
    """The batches in an epoch."""
    samples_per_second: float
    """The present training speed."""


class Attempt(Payload):
    """One unbroken period in which a worker trained a trial."""

    worker: str
    """The worker's id."""
    started_at: datetime
    """When the worker took the trial."""
    finished_at: datetime | None = None
    """When the attempt ended. None while it runs."""
    clock_start: float | None = None
    """The search's `seconds` when the attempt started. None for an attempt of 0.1.0."""
    clock_end: float | None = None
    """The search's `seconds` when the attempt ended."""


class Trial(Payload):
    """The training of one point: one set of parameter values."""

    number: int
    """Counted from 1 within its search."""
    state: TrialState
    """Such as running, completed, stopped or diverged."""
    stopped_by: Literal["user", "policy", "budget"] | None = None
    """What stopped it, if its state is `stopped`."""
    score: float | None
    """The objective at the best epoch; with folds or repeats, their mean at one common epoch. None before the first
    epoch, and for a broken trial.
    """
    spread: float | None = None
    """The standard deviation of the folds' or repeats' scores."""
    loss: float | None = None
    """The validation loss at the best epoch, which breaks ties."""
    params: Params
    """The value of each parameter that it uses, by name."""
    parameter_count: int
    """The number of weights in its model."""
    flops: int
    """The floating-point operations that its model takes for one sample."""
    best_epoch: int | None
    """The epoch that gave `score`, counted from 1."""
    max_epochs: int
    """The epochs that it has if it is trained to the end."""
    seconds: float
    """For how long it has trained."""
    curve: list[float]
    """The objective after each epoch."""
    parent: int | None = None
    """The number of the trial whose checkpoint it started from, as under `pbt`."""
    inherited_epochs: int | None = None
    """How many of its first epochs are those of `parent`, trained with the parent's values."""
    epochs: list[Epoch] = []
    """Each epoch's metrics. Empty where the request left them out."""
    progress: Progress | None = None
    """How far the present epoch is, while it runs."""
    profile: Profile | None = None
    """Its speed, its memory and where its time went."""
    attempts: list[Attempt] = []
    """Each period in which a worker trained it."""
    error: str | None = None
    """Why it failed, diverged or ran out of memory."""
    has_model: bool = False
    """Its weights are kept, so its model can be downloaded."""
    revision: int
    """The search's revision when this trial last changed."""


class TrialPage(Page[Trial]):
    """One page of a search's trials."""

    revision: int
    """Pass the first page's revision as `after`, to get what has changed since."""


class LayerSummary(Payload):
    """One layer of a model."""

    name: str
    """Its name in the model."""
    type: str
    """Its Keras class, such as `Conv2D`."""
    output_shape: Shape
    """The shape of its output for one sample."""
    parameter_count: int
    """The number of its weights."""
    flops: int
    """Its floating-point operations for one sample."""


class TrialDetail(Trial):
    """A trial, with its layers and its log."""

    layers: list[LayerSummary]
    """Its model's layers, in order. Empty for a hypermodel."""
    log: str
    """What its trainer printed, with any traceback."""


class Best(Payload):
    """A search's best trial so far. Once the search has ended, it is the winner."""

    number: int
    """The trial's number."""
    score: float
    """Its objective, on the validation samples."""
    params: Params
    """The value of each parameter that it uses, by name."""
    epoch: int
    """The epoch that gave `score`, counted from 1."""
    parameter_count: int
    """The number of weights in its model."""


class SearchStatus(Payload):
    """A search as it is at one moment."""

    id: str
    """Its id, which `Client.search` takes."""
    name: str
    """The spec's `name`, or else the data set's. Several searches can have the same."""
    state: SearchState
    """Queued, running, paused, completed, failed or cancelled."""
    stop_reason: StopReason | None
    """Why it ended, such as `max_trials`. None until it has."""
    error: str | None
    """Why it failed, or what paused it."""
    waiting_for: str | None
    """Why no worker can take this search now."""
    revision: int
    """Rises with every change to the search or its trials."""
    dataset_id: str
    """The stored data set, or the view, that its trials read."""
    classes: list[str]
    """The classes or tags, in the order of the model's outputs. Empty for a regression."""
    input: ModelInput
    """What the exported model takes."""
    objective: str
    """The metric that ranks the trials, such as `val_accuracy`."""
    maximize: bool
    """Whether a higher objective is better."""
    best: Best | None
    """The best trial so far. None while no trial has a score."""
    margin: float | None = None
    """A trial whose score is at most this far from the best one's cannot be told from it."""
    delivery: Delivery | None = None
    """What the delivered model is made of, where it has an ensemble, a refit or thresholds."""
    test: Evaluation | None
    """The delivered model's results on the test split. None until the search has ended."""
    validation: Evaluation | None = None
    """The same report on the validation samples, only where there is no test split."""
    trial_count: int
    """How many trials have started."""
    trial_states: dict[TrialState, int]
    """How many trials are in each state."""
    max_trials: int | None
    """The budget of trials. None for no limit."""
    max_minutes: float | None
    """The budget of time. None for no limit."""
    seconds: float
    """The time during which a trial was running: what `max_minutes` counts."""
    created_at: datetime
    """When it was submitted."""
    started_at: datetime | None
    """When its first trial started."""
    finished_at: datetime | None
    """When it ended."""
    warnings: list[str]
    """What looked wrong with the spec or the data when it was submitted."""
    spec: dict[str, Any]
    """Its spec, with the seed, the budget and any template filled in."""
    space: Space | None
    """The parameters that it searches. None until a worker has read the hypermodel."""

    @property
    def evaluation(self) -> Evaluation | None:
        """The delivered model's report: `test`, or else `validation`."""
        return self.test or self.validation


class Extension(RequestBody):
    """A search's new totals."""

    max_trials: TrialCount | None = None
    """The new total of trials."""
    max_minutes: Minutes | None = None
    """The new total of minutes."""
    lift: tuple[Budget, ...] = ()
    """Limits that are to hold no longer. One that is merely left out, or null, stays as it is."""


class Spread(Payload):
    """The range of a model's size over a sample of the space."""

    smallest: int
    """The least that was found."""
    median: int
    """The median."""
    largest: int
    """The most that was found."""


class CheckReport(Payload):
    """What checking a valid spec found. Sizes come from a sample of the space, and a server gives none for a
    hypermodel.
    """

    spec: dict[str, Any]
    """The spec, with the seed, the budget and any template filled in."""
    space: Space
    """The parameters that a search would vary."""
    data: DatasetInfo
    """The imported data's description."""
    shape: Shape
    """The shape of one sample, as the model takes it."""
    classes: list[str]
    """The classes or tags. Empty for a regression."""
    warnings: list[str]
    """What looks wrong with the spec or the data, in sentences."""
    usable_share: float | None = None
    """The share of the sampled points that can be built within the spec's limits."""
    parameter_count: Spread | None = None
    """The number of weights in the models."""
    flops: Spread | None = None
    """The models' floating-point operations for one sample."""
    layers: list[LayerSummary] = []
    """The layers of a model of median size."""
    input_scaling: str = ""
    """For a hypermodel: what is done to the samples before it, in words."""


class WorkerStatus(Payload):
    """A live worker, and what it is doing."""

    id: str
    """Its id, as in a trial's `attempts`."""
    device: str
    """What it trains on, in words. Empty while it is starting."""
    gpu: bool
    """Whether it trains on a GPU."""
    state: Literal["starting", "idle", "busy"]
    """`starting` while it loads TensorFlow, and `busy` while it has a job."""
    started_at: datetime
    """When it started."""
    seen_at: datetime
    """The time of its last heartbeat."""
    silent: bool = False
    """It has missed its heartbeats, so `state` is only what it last said. It is dropped when its lease ends."""
    search_id: str | None = None
    """The search that it is working for."""
    trial: int | None = None
    """The number of the trial that it is training."""
    samples_per_second: float | None = None
    """Its present training speed."""


class Health(Payload):
    """Whether a server and its parts work."""

    status: Literal["ok", "degraded"]
    """`degraded` while the queue is away or a disk is full."""
    problems: list[str] = []
    """Why it is degraded."""
    version: str
    """The server's version of cnntune."""
    queue: Literal["redis", "database"]
    """Where workers take their jobs from."""
    queue_reachable: bool
    """Whether the queue answers."""
    database: str
    """The kind of database, such as `sqlite`."""
    workers: int
    """The number of live workers in the server's pool."""


class Access(Payload):
    """What this server offers to this token."""

    role: Role
    """Whether the token may only read, or also write."""
    model_formats: list[str]
    """The formats that the server can convert a model to."""


class ProblemDocument(Payload):
    """The body of every error of the REST API, as RFC 9457 defines it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Fault] = []
    """For bad input: each field that is wrong, and how to mend it."""

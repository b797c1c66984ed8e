"""What the REST API sends and the SDK returns."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from cnntune.spec.base import Params, Payload, Shape, Strict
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
    items: list[Item]
    next_cursor: str | None = None


class ModelInput(Payload):
    """What the exported model takes."""

    shape: Shape
    sample_rate: int | None = None
    has_timeline: bool = False
    """Its classes or tags can be followed through a longer recording."""

    @classmethod
    def of(cls, info: DatasetInfo) -> "ModelInput":
        rate, has_timeline = info.audio.sample_rate if info.audio else None, info.is_recorded and bool(info.classes)
        return cls(shape=info.input_shape, sample_rate=rate, has_timeline=has_timeline)


class Progress(Payload):
    epoch: int
    step: int
    steps: int
    samples_per_second: float


class Attempt(Payload):
    worker: str
    started_at: datetime
    finished_at: datetime | None = None
    clock_start: float | None = None
    """The search's `seconds` at its start, and below at its end. None for an attempt of 0.1.0."""
    clock_end: float | None = None


class Trial(Payload):
    number: int
    state: TrialState
    stopped_by: Literal["user", "policy", "budget"] | None = None
    score: float | None
    """With folds or repeats, their mean at one common epoch."""
    spread: float | None = None
    """Their standard deviation."""
    loss: float | None = None
    """The validation loss at the best epoch, which breaks ties."""
    params: Params
    parameter_count: int
    flops: int
    best_epoch: int | None
    max_epochs: int
    seconds: float
    curve: list[float]
    """The objective after each epoch."""
    parent: int | None = None
    inherited_epochs: int | None = None
    """Under `pbt`, the first epochs can be those of a parent trial, with its values."""
    epochs: list[Epoch] = []
    progress: Progress | None = None
    profile: Profile | None = None
    attempts: list[Attempt] = []
    error: str | None = None
    has_model: bool = False
    """Its weights are kept, so its model can be downloaded."""
    revision: int


class TrialPage(Page[Trial]):
    revision: int
    """Pass the first page's revision as `after`, to get what has changed since."""


class LayerSummary(Payload):
    name: str
    type: str
    output_shape: Shape
    parameter_count: int
    flops: int


class TrialDetail(Trial):
    layers: list[LayerSummary]
    """Empty for a hypermodel."""
    log: str


class Best(Payload):
    number: int
    score: float
    params: Params
    epoch: int
    parameter_count: int


class SearchStatus(Payload):
    id: str
    name: str
    state: SearchState
    stop_reason: StopReason | None
    error: str | None
    waiting_for: str | None
    """Why no worker can take this search now."""
    revision: int
    dataset_id: str
    classes: list[str]
    input: ModelInput
    objective: str
    maximize: bool
    best: Best | None
    margin: float | None = None
    """A trial whose score is at most this far from the best one's cannot be told from it."""
    delivery: Delivery | None = None
    test: Evaluation | None
    validation: Evaluation | None = None
    """The same on the validation samples, only where there is no test split."""
    trial_count: int
    trial_states: dict[TrialState, int]
    max_trials: int | None
    max_minutes: float | None
    seconds: float
    """The time during which a trial was running: what `max_minutes` counts."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    warnings: list[str]
    spec: dict[str, Any]
    """With the seed, the budget and any template filled in."""
    space: Space | None
    """None until a worker has read the hypermodel."""

    @property
    def evaluation(self) -> Evaluation | None:
        """The delivered model's own, on whichever split there is for it."""
        return self.test or self.validation


class Extension(Strict):
    """A search's new totals."""

    max_trials: TrialCount | None = None
    max_minutes: Minutes | None = None
    lift: tuple[Budget, ...] = ()
    """Limits that are to hold no longer. One that is merely left out, or null, stays as it is."""


class Spread(Payload):
    smallest: int
    median: int
    largest: int


class CheckReport(Payload):
    """Sizes come from a sample of the space, and are missing for a hypermodel."""

    spec: dict[str, Any]
    space: Space
    data: DatasetInfo
    shape: Shape
    classes: list[str]
    warnings: list[str]
    usable_share: float | None = None
    parameter_count: Spread | None = None
    flops: Spread | None = None
    layers: list[LayerSummary] = []
    """Of a model of median size."""
    input_scaling: str = ""
    """For a hypermodel: what is done to the samples before it, in words."""


class WorkerStatus(Payload):
    id: str
    device: str
    gpu: bool
    state: Literal["starting", "idle", "busy"]
    started_at: datetime
    seen_at: datetime
    silent: bool = False
    """It has missed its heartbeats, so `state` is only what it last said. It is dropped when its lease ends."""
    search_id: str | None = None
    trial: int | None = None
    samples_per_second: float | None = None


class Health(Payload):
    status: Literal["ok", "degraded"]
    problems: list[str] = []
    """Why it is degraded."""
    version: str
    queue: Literal["redis", "database"]
    queue_reachable: bool
    database: str
    workers: int


class Access(Payload):
    """What this server offers to this token."""

    role: Role
    model_formats: list[str]
    """Those that it can convert a model to."""


class ProblemDocument(Payload):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Fault] = []

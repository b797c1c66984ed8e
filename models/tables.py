"""The tables. Times are Unix seconds on the database's clock. Columns named `*_key` name files in the store."""

from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, Enum, ForeignKey, Index, Integer, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.types import TypeDecorator

from cnntune.spec.objectives import is_maximized
from cnntune.spec.states import ImportState, SearchState, StopReason, TrialState
from cnntune.spec.wire.payloads import Best

Json = dict[str, Any]

ACTIVE_STATES = (SearchState.QUEUED, SearchState.RUNNING)

_SERIAL = BigInteger().with_variant(Integer, "sqlite")
"""SQLite numbers rows by itself only in a column of the type INTEGER."""
_JSON = JSON(none_as_null=True)


def _by_value(states: type[StrEnum]) -> Enum:
    return Enum(states, native_enum=False, length=32, values_callable=lambda members: [str(each) for each in members])


class _BestAsJson(TypeDecorator[Best]):
    impl = _JSON
    cache_ok = True

    def process_bind_param(self, value: Best | None, dialect: object) -> Json | None:
        if value is None:
            return None
        return value.model_dump()

    def process_result_value(self, value: Json | None, dialect: object) -> Best | None:
        if value is None:
            return None
        return Best.model_validate(value)


class Base(DeclarativeBase):
    """The base of all tables. Constraints get fixed names, so that migrations can refer to them."""

    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        int: BigInteger,
        float: Double,
        Best: _BestAsJson,
        **dict.fromkeys((Json, list[Json], list[str], list[int], list[float], dict[str, int]), _JSON),
        **{states: _by_value(states) for states in (ImportState, SearchState, StopReason, TrialState)},
    }


class DatasetRow(Base):
    """One content, packed with one set of options: a user's data set, or a view of one that only searches use."""

    __tablename__ = "datasets"

    id: Mapped[str] = mapped_column(primary_key=True)
    owner_id: Mapped[str | None] = mapped_column(index=True)
    """For a view: the data set that it belongs to, and goes with."""
    name: Mapped[str]
    """The one of its names that it is shown by or, if it has none, the last that it had. A view has none."""
    wanted_name: Mapped[str | None]
    """A name that moves here from another data set once this one is ready."""
    content: Mapped[str] = mapped_column(index=True)
    """`sha256:HEX` of an upload, `files:HEX` of a path on the server, or `builtin:NAME`."""
    path: Mapped[str | None]
    options: Mapped[Json]
    state: Mapped[ImportState]
    attempt: Mapped[int] = mapped_column(default=0)
    lease_until: Mapped[float] = mapped_column(default=0.0)
    done: Mapped[int] = mapped_column(default=0)
    """The import's progress, out of `total`."""
    total: Mapped[int] = mapped_column(default=0)
    info: Mapped[Json | None]
    pack_key: Mapped[str | None]
    error: Mapped[Json | None]
    created_at: Mapped[float]
    reader: Mapped[int] = mapped_column(default=1)
    """The version of the rules by which its files were read."""
    used_at: Mapped[float] = mapped_column(default=0.0)
    """When a request last asked for it."""


class DatasetNameRow(Base):
    """A name, and the data set that was last stored under it."""

    __tablename__ = "dataset_names"

    name: Mapped[str] = mapped_column(primary_key=True)
    dataset_id: Mapped[str] = mapped_column(ForeignKey("datasets.id", ondelete="CASCADE"))


class SearchRow(Base):
    """A search. Every transition of it, or of its trials, locks this row first."""

    __tablename__ = "searches"
    __table_args__ = (Index(None, "pool", "state"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    request_hash: Mapped[str]
    pool: Mapped[str]
    """Only workers of this pool train it. Each `cnntune run` on a home is a pool of its own."""
    dataset_id: Mapped[str] = mapped_column(ForeignKey("datasets.id"), index=True)
    spec: Mapped[Json]
    space: Mapped[Json | None]
    """None until a trainer has found the parameters that the user's code declares."""
    classes: Mapped[list[str]]
    input: Mapped[Json] = mapped_column(default=lambda: {"shape": []})
    statistics: Mapped[Json | None]
    """The statistics of its training samples. A search of 0.2.0 or earlier has none, and uses its data set's."""
    warnings: Mapped[list[str]] = mapped_column(default=list)
    objective: Mapped[str]

    state: Mapped[SearchState] = mapped_column(default=SearchState.QUEUED)
    stop_reason: Mapped[StopReason | None]
    """Set while the search is still running, it means: start nothing more, then export the winner."""
    error: Mapped[str | None]
    revision: Mapped[int] = mapped_column(default=1)
    """Raised by every change that a client can see. Clients poll by it."""
    trial_states: Mapped[dict[str, int]] = mapped_column(default=dict)
    """How many trials are in each state."""
    best: Mapped[Best | None]

    max_trials: Mapped[int | None]
    max_minutes: Mapped[float | None]
    target: Mapped[float | None]
    seconds: Mapped[float] = mapped_column(default=0.0)
    """The time that it had used at `counted_at`."""
    counted_at: Mapped[float] = mapped_column(default=0.0)
    reserve: Mapped[float] = mapped_column(default=0.0)
    """Seconds at the end of the time budget that are kept for the refit."""
    samples: Mapped[float | None]
    """How many validation samples a score rests on, which tells its noise."""

    priority: Mapped[int] = mapped_column(default=0)
    parallel: Mapped[int | None]
    require_gpu: Mapped[bool] = mapped_column(default=False)
    served_at: Mapped[float] = mapped_column(default=0.0)
    """When its last job ended. Of otherwise equal searches, the one that has waited longest goes first."""
    waiting: Mapped[bool] = mapped_column(default=False)
    """The policy has nothing to do until a trial ends."""
    turn: Mapped[int] = mapped_column(default=0)
    """Raised by whatever could change a policy's answer of wait or finish."""
    strikes: Mapped[int] = mapped_column(default=0)
    """Jobs in a row that failed outside any trial."""
    obstacles: Mapped[Json | None]
    """By worker: why it cannot work on this search now."""

    export_wanted: Mapped[bool] = mapped_column(default=False)
    model_key: Mapped[str | None]
    exported: Mapped[Best | None]
    """What `best` was when the model was exported."""
    delivery: Mapped[Json | None]
    """What the exported model is made of, where that is more than the winner's own weights."""
    test: Mapped[Json | None]
    """The summary of the delivered model's evaluation, on whichever split it names. `EvaluationRow` has the rest."""
    wanted_models: Mapped[list[int]] = mapped_column(default=list)
    """The numbers of other trials that the next export is to cover."""

    created_at: Mapped[float] = mapped_column(index=True)
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]

    @property
    def trial_count(self) -> int:
        return sum(self.trial_states.values())

    def count(self, *states: TrialState) -> int:
        """How many of its trials are in these states."""
        return sum(self.trial_states.get(state, 0) for state in states)

    @property
    def maximize(self) -> bool:
        return is_maximized(self.objective, self.spec.get("search", {}).get("direction"))

    @property
    def trial_seconds(self) -> float | None:
        """The part of the time budget that is for trials."""
        if self.max_minutes is None:
            return None
        return self.max_minutes * 60 - self.reserve

    @property
    def active(self) -> bool:
        return self.state in ACTIVE_STATES

    @property
    def cut_short(self) -> bool:
        """Whether its time or its target has ended it, which stops trials that deserved more epochs."""
        return self.stop_reason in (StopReason.MAX_MINUTES, StopReason.TARGET)

    @property
    def trials_left(self) -> int | None:
        if self.max_trials is None:
            return None
        return max(self.max_trials - self.trial_count, 0)


class EvaluationRow(Base):
    """The parts of a winner's test results that grow with the classes, which no poll should have to read."""

    __tablename__ = "evaluations"

    search_id: Mapped[str] = mapped_column(ForeignKey("searches.id", ondelete="CASCADE"), primary_key=True)
    details: Mapped[Json]


class TrialRow(Base):
    """One point of a search, with all its training so far."""

    __tablename__ = "trials"
    __table_args__ = (
        UniqueConstraint("search_id", "point_hash"),
        Index(None, "search_id", "revision"),
        Index(None, "search_id", "state"),
        Index(None, "search_id", "weights_key"),
    )

    search_id: Mapped[str] = mapped_column(ForeignKey("searches.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    params: Mapped[Json]
    point_hash: Mapped[str]
    parameter_count: Mapped[int]
    flops: Mapped[int]
    max_epochs: Mapped[int]
    until_epoch: Mapped[int]
    """The epoch after which it pauses for the policy."""
    note: Mapped[Json]
    """Whatever the policy wants to remember about it."""
    parent: Mapped[int | None]
    """The trial whose checkpoint it started from."""
    inherited_epochs: Mapped[int | None]
    """How many of its first epochs are its parent's. They never count for its score."""

    state: Mapped[TrialState]
    stopped_by: Mapped[str | None]
    """`user`, `policy` or `budget`."""
    resumable: Mapped[bool] = mapped_column(default=True)
    revision: Mapped[int]
    """The search's revision when this row last changed."""
    attempt: Mapped[int] = mapped_column(default=0)
    """The number of its latest attempt, from 1."""
    attempts: Mapped[list[Json]] = mapped_column(default=list)
    crashes: Mapped[int] = mapped_column(default=0)
    """Attempts in a row that ended badly without finishing an epoch."""
    silences: Mapped[int] = mapped_column(default=0)
    """Attempts in a row whose whole worker vanished before an epoch was finished."""
    memory_kills: Mapped[int] = mapped_column(default=0)

    curve: Mapped[list[float]] = mapped_column(default=list)
    """The objective after each epoch."""
    seconds: Mapped[float] = mapped_column(default=0.0)
    score: Mapped[float | None]
    """The objective at `best_epoch`. `loss`, `spread` and `weights_key` are of that epoch too."""
    best_epoch: Mapped[int | None]
    loss: Mapped[float | None]
    spread: Mapped[float | None]
    checkpoint_key: Mapped[str | None]
    weights_key: Mapped[str | None]
    progress: Mapped[Json | None]
    profile: Mapped[Json | None]
    error: Mapped[str | None]
    log: Mapped[str] = mapped_column(default="")


class EpochRow(Base):
    """The metrics of one finished epoch of a trial."""

    __tablename__ = "epochs"

    search_id: Mapped[str] = mapped_column(ForeignKey("searches.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    epoch: Mapped[int] = mapped_column(primary_key=True)
    finished_at: Mapped[float]
    seconds: Mapped[float]
    metrics: Mapped[Json]


class JobRow(Base):
    """A slot: "do this search's next piece of work". It is queued until a worker takes it, and deleted at its end."""

    __tablename__ = "jobs"
    # SQLite would otherwise reuse the id of a deleted job, which a frozen worker may still hold.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    search_id: Mapped[str] = mapped_column(ForeignKey("searches.id", ondelete="CASCADE"), index=True)
    pool: Mapped[str]
    gpu: Mapped[bool]
    created_at: Mapped[float]
    worker_id: Mapped[str | None] = mapped_column(unique=True)
    taken_at: Mapped[float | None]
    lease_until: Mapped[float | None]
    trial_number: Mapped[int | None]
    chore: Mapped[bool] = mapped_column(default=False)
    """It reads the hypermodel or exports the winner, which one job of a search does at a time."""
    give_way: Mapped[bool] = mapped_column(default=False)
    """Its trial is to be handed back after this epoch, for a search that has less than its share."""


class WorkerRow(Base):
    """A worker, which counts as alive until its lease ends."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    pool: Mapped[str]
    gpu: Mapped[bool]
    device: Mapped[str | None]
    """None while its trainer loads."""
    code: Mapped[list[str]]
    """The names of the Python files that its operator has registered."""
    started_at: Mapped[float]
    seen_at: Mapped[float]
    lease_until: Mapped[float]


class TokenRow(Base):
    """An API token, by the hash of its secret."""

    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    secret_hash: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    revoked: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[float]

"""What `from cnntune import ...` offers."""

from cnntune.cli.tuning.tune import TuneResult, tune
from cnntune.client.client import Client
from cnntune.client.search import Search
from cnntune.spec.errors import (
    AccessError,
    CnntuneError,
    ConflictError,
    DiskFullError,
    InputError,
    NotFoundError,
    SearchFailedError,
    SetupError,
    TooLargeError,
    UnavailableError,
    WaitTimeoutError,
)
from cnntune.spec.sections.search import SearchSpec
from cnntune.spec.states import SearchState, TrialState
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.payloads import Best, CheckReport, SearchStatus, Trial, TrialDetail, WorkerStatus
from cnntune.spec.wire.reports import Assessment, Suspect

__all__ = [
    "AccessError",
    "Assessment",
    "Best",
    "CheckReport",
    "Client",
    "CnntuneError",
    "ConflictError",
    "DiskFullError",
    "InputError",
    "NotFoundError",
    "Search",
    "SearchFailedError",
    "SearchSpec",
    "SearchState",
    "SearchStatus",
    "SetupError",
    "StoredDataset",
    "Suspect",
    "TooLargeError",
    "Trial",
    "TrialDetail",
    "TrialState",
    "TuneResult",
    "UnavailableError",
    "WaitTimeoutError",
    "WorkerStatus",
    "tune",
]

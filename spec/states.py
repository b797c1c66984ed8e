"""The states of searches, trials and imports. docs/architecture.md draws the transitions."""

from enum import StrEnum


class SearchState(StrEnum):
    """Where a search is in its life."""

    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self in (SearchState.COMPLETED, SearchState.FAILED, SearchState.CANCELLED)


class TrialState(StrEnum):
    """Where a trial is in its life. A `stopped` one was cut short, and keeps its score."""

    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    STOPPED = "stopped"
    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out_of_memory"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def pending(self) -> bool:
        """Whether more epochs are on their way, with no further decision."""
        return self in (TrialState.QUEUED, TrialState.RUNNING)

    @property
    def broken(self) -> bool:
        """Whether the trial has gone wrong. Such a trial has no score, and never wins."""
        return self in (TrialState.DIVERGED, TrialState.OUT_OF_MEMORY, TrialState.FAILED)


class StopReason(StrEnum):
    """Why a search starts no more trials."""

    MAX_TRIALS = "max_trials"
    MAX_MINUTES = "max_minutes"
    TARGET = "target"
    EXHAUSTED = "exhausted"
    CANCELLED = "cancelled"
    FAILURES = "failures"
    BAD_INPUT = "bad_input"


class ImportState(StrEnum):
    """How far the reading and packing of a data set has come."""

    IMPORTING = "importing"
    READY = "ready"
    FAILED = "failed"

"""What becomes of a trial and its search when a job ends before its work does."""

from dataclasses import dataclass
from typing import Literal

from cnntune.models import obstacles
from cnntune.models.locked import LockedSearch
from cnntune.models.stored_text import plain
from cnntune.models.tables import JobRow, TrialRow
from cnntune.spec.states import SearchState, StopReason, TrialState

MAX_CRASHES = 3
"""A trial fails once it has crashed or hung its trainer so many times in a row."""
MAX_MEMORY_KILLS = 8
"""Higher than for crashes, since each attempt after such a kill tries a smaller micro-batch."""
MAX_SILENCES = 10
"""For workers that vanish. It is high because machines fail by themselves, though a trial may be the cause."""
MAX_STRIKES = 3
"""A strike is a job that fails outside any trial. So many in a row fail the search, or its export."""
MAX_LOG_CHARACTERS = 64_000
"""A trial keeps the end of its log."""


@dataclass(frozen=True)
class JobFailure:
    """Why a job ended before its work did."""

    cause: str
    log: str = ""
    blameless: bool = False
    """The machine or the service went away: that says nothing about the trial."""
    out_of_memory: bool = False
    silence: bool = False
    """The worker stopped renewing its lease."""
    kind: Literal["fatal", "code", "disk", "store"] | None = None
    """Set for a fault that the next trial would meet too."""
    full_folder: str | None = None
    """For a full disk: a folder on it. `free_bytes` is the room that it had then."""
    free_bytes: int = 0


def hand_back(search: LockedSearch, trial: TrialRow) -> None:
    """Ends an attempt that did not break its trial."""
    if len(trial.curve) >= trial.max_epochs:
        state = TrialState.COMPLETED
    elif search.row.stop_reason:
        state = TrialState.STOPPED
    elif len(trial.curve) >= trial.until_epoch or search.row.state is SearchState.PAUSED:
        state = TrialState.PAUSED
    else:
        state = TrialState.QUEUED
    search.move(trial, state, "budget")


def append_log(trial: TrialRow, text: str) -> None:
    if text:
        trial.log = (trial.log + plain(text).rstrip() + "\n")[-MAX_LOG_CHARACTERS:]


def settle(search: LockedSearch, job: JobRow, trial: TrialRow | None, failure: JobFailure | None) -> None:
    """Updates the search and the trial at a job's end. `trial` is the one that the job left running, if any."""
    worker_id = job.worker_id or ""
    if failure and failure.kind:
        _meet_lasting_fault(search, worker_id, trial, failure)
    elif trial:
        _interrupt(search, trial, failure or JobFailure("The trainer left its trial unfinished."))
    elif failure is None:
        search.row.strikes = 0
        obstacles.forget(search, worker_id)
    elif job.trial_number is None and not failure.blameless:
        _strike(search, failure)


def _meet_lasting_fault(search: LockedSearch, worker_id: str, trial: TrialRow | None, failure: JobFailure) -> None:
    if trial and failure.kind == "fatal":
        append_log(trial, failure.log)
        trial.error = failure.cause
        search.move(trial, TrialState.FAILED)
    elif trial:
        _interrupt(search, trial, failure)
    if failure.kind == "disk":
        obstacles.bar(search, worker_id, failure.cause)
    elif failure.kind == "code":
        obstacles.meet_unusable_code(search, worker_id, failure.cause)
    elif search.row.state.ended:
        search.fail_export(failure.cause)
    elif failure.kind == "store":
        search.row.export_wanted = False
        search.pause(failure.cause)
    else:
        search.row.export_wanted = False
        search.end(SearchState.FAILED, StopReason.FAILURES, failure.cause)


def _interrupt(search: LockedSearch, trial: TrialRow, failure: JobFailure) -> None:
    """Counts the failure against the trial, and hands the trial back unless it has had too many."""
    append_log(trial, f"{failure.log.rstrip()}\nAttempt {trial.attempt} ended: {failure.cause}".lstrip())
    if failure.out_of_memory:
        trial.memory_kills += 1
    elif not failure.blameless:
        trial.crashes += 1
    if failure.silence:
        trial.silences += 1
    if trial.crashes < MAX_CRASHES and trial.memory_kills < MAX_MEMORY_KILLS and trial.silences < MAX_SILENCES:
        hand_back(search, trial)
        return
    if failure.silence:
        times = trial.silences
    elif failure.out_of_memory:
        times = trial.memory_kills
    else:
        times = trial.crashes
    trial.error = f"{failure.cause} This happened {times} times."
    if failure.out_of_memory:
        search.move(trial, TrialState.OUT_OF_MEMORY)
    else:
        search.move(trial, TrialState.FAILED)


def _strike(search: LockedSearch, failure: JobFailure) -> None:
    row = search.row
    row.strikes += 1
    if row.strikes < MAX_STRIKES:
        return
    row.export_wanted = False
    row.strikes = 0
    if row.active:
        search.end(SearchState.FAILED, StopReason.FAILURES, failure.cause)
    else:
        search.fail_export(failure.cause)

"""Carries out one claimed attempt, from its checkpoint to its end state."""

import logging
import sys
import traceback

from cnntune.models import attempts
from cnntune.models.attempts import Claim
from cnntune.models.queries import trial_row
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.runtime.logs import redact
from cnntune.spec.footprint import Footprint
from cnntune.spec.plan import SearchPlan
from cnntune.spec.states import TrialState
from cnntune.worker.contract import Arrays, Assignment, DivergedError, OutOfMemoryError
from cnntune.worker.jobs import checkpoints, fits
from cnntune.worker.jobs.checkpoints import UnreadableCheckpointError
from cnntune.worker.jobs.context import JobContext
from cnntune.worker.jobs.failures import StoreFailedError, describe, is_about_one_trial
from cnntune.worker.jobs.parents import take_over_from_parent
from cnntune.worker.jobs.patience import patiently
from cnntune.worker.jobs.recorder import Recorder
from cnntune.worker.supervisor.channel import take_output

log = logging.getLogger(__name__)


def run_attempt(
    context: JobContext,
    search: SearchRow,
    plan: SearchPlan,
    claim: Claim,
    trial: TrialRow,
    workers: int,
    footprint: Footprint | None,
) -> None:
    """Trains the claimed trial, and records how its attempt ended.

    A fault that is not this trial's own is raised. The end of the job then hands the trial back.
    """
    # What was printed before belongs in no log of this trial.
    take_output(sys.stderr.fileno())
    epochs = f"epochs {len(trial.curve) + 1} to {trial.until_epoch}"
    log.info("Attempt %d: %s, on %s.", claim.attempt, epochs, context.trainer.device)
    try:
        # The data comes first: to a worker with the wrong store, every checkpoint would look lost.
        context.data(search)
        if trial.parent and not trial.curve:
            trial = take_over_from_parent(context, claim, trial)
        trial, state = _load_checkpoint(context, claim, trial)
        assignment = context.assignment(search, plan, trial)
    except OSError as error:
        raise StoreFailedError(str(error)) from error
    recorder = Recorder(context.database, context.store, claim, trial, plan, context.link, workers, footprint)
    end, cause = _train(context, recorder, trial, assignment, state)
    output = redact(take_output(sys.stderr.fileno()))
    if cause:
        cause = redact(cause)
    patiently(lambda: attempts.finish(context.database, claim, end, cause, output))


def _train(
    context: JobContext, recorder: Recorder, trial: TrialRow, assignment: Assignment, state: Arrays | None
) -> tuple[TrialState | None, str | None]:
    """Returns the trial's end state and its error. The state is None where the trial has only been interrupted."""
    try:
        with recorder:
            completed = fits.train(context.trainer, assignment, state, recorder, resumable=trial.resumable)
    except DivergedError as error:
        return TrialState.DIVERGED, str(error)
    except (OutOfMemoryError, MemoryError) as error:
        return TrialState.OUT_OF_MEMORY, str(error) or "Out of memory."
    except Exception as error:
        if not is_about_one_trial(error):
            raise
        traceback.print_exc()
        return TrialState.FAILED, describe(error)
    if completed:
        return TrialState.COMPLETED, None
    return None, None


def _load_checkpoint(context: JobContext, claim: Claim, trial: TrialRow) -> tuple[TrialRow, Arrays | None]:
    """Returns the trial and the state to resume from. A trial whose checkpoint is unreadable is reset to epoch 0."""
    if not trial.curve:
        return trial, None
    try:
        return trial, checkpoints.load(context.store, trial.checkpoint_key or "The checkpoint")
    except UnreadableCheckpointError as error:
        attempts.restart(context.database, claim, f"{error} The trial starts again from its first epoch.")
    with context.database.read() as session:
        return trial_row(session, claim.search_id, claim.number), None

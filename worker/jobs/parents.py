"""Starts a trial from its parent's checkpoint."""

from functools import partial

from cnntune.models import attempts
from cnntune.models.attempts import Claim
from cnntune.models.queries import trial_row
from cnntune.models.tables import TrialRow
from cnntune.worker.jobs import checkpoints
from cnntune.worker.jobs.checkpoints import UnreadableCheckpointError
from cnntune.worker.jobs.context import JobContext
from cnntune.worker.jobs.patience import patiently

_TRIES = 3
"""A parent that is still training deletes each checkpoint as it writes the next, so a read can come too late."""


def take_over_from_parent(context: JobContext, claim: Claim, trial: TrialRow) -> TrialRow:
    """Returns the trial with its inherited epochs or, if the parent's checkpoint is gone, with no parent."""
    assert trial.parent is not None
    for _ in range(_TRIES):
        parent = _row(context, claim, trial.parent)
        try:
            state = checkpoints.load(context.store, parent.checkpoint_key or "The checkpoint")
        except UnreadableCheckpointError:
            continue
        key = checkpoints.key_of(claim, len(parent.curve), "state")
        checkpoints.save(context.store, key, state)
        patiently(partial(attempts.inherit, context.database, claim, parent.curve, key))
        break
    else:
        cause = f"Trial {trial.parent} no longer has a checkpoint, so this one starts from its first epoch."
        attempts.restart(context.database, claim, cause)
    return _row(context, claim, trial.number)


def _row(context: JobContext, claim: Claim, number: int) -> TrialRow:
    with context.database.read() as session:
        return trial_row(session, claim.search_id, number)

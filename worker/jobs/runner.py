"""Does one job in the trainer process: a search's next trial, or one of its chores.

A chore is work outside any trial: reading a hypermodel's space before the first, or delivering the winner.
"""

import secrets
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy.orm import Session

from cnntune.models import attempts, chores, workers
from cnntune.models.attempts import Claim
from cnntune.models.database import Database
from cnntune.models.locked import holds_back_trials, seconds_left
from cnntune.models.queries import plan_of, search_and_time, search_row
from cnntune.models.recovery import JobFailure
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.runtime.pack_cache import PackCache
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import clear_old_scratch, open_store, search_folder
from cnntune.spec.errors import InputError, NotFoundError, SetupError
from cnntune.spec.network.survey import measure_hypermodel
from cnntune.spec.plan import SearchPlan
from cnntune.spec.states import TrialState
from cnntune.worker.contract import CodeError, Trainer
from cnntune.worker.jobs.attempt import run_attempt
from cnntune.worker.jobs.context import JobContext, UnwantedError
from cnntune.worker.jobs.delivery import results
from cnntune.worker.jobs.failures import StoreFailedError, failure_of
from cnntune.worker.jobs.link import SupervisorLink
from cnntune.worker.jobs.policy_runner import PolicyRunner
from cnntune.worker.search.policy import Decision, Finish, Resume, Start, Wait
from cnntune.worker.supervisor.channel import take_output

_DECISIONS_FOR_A_JOB = 10
"""A job ends with nothing done once other workers have overtaken so many of its decisions."""
_KEPT_POLICIES = 8
"""The policies of so many searches, the last ones served, stay in memory."""
_CHORE_PAUSE_SECONDS = 0.2
"""How long a job waits if another is doing the chore, so that its worker does not spin."""


class JobRunner:
    """Carries out a trainer process's jobs, one at a time: it asks the policy, claims the trial and trains it."""

    def __init__(self, settings: Settings, trainer: Trainer, link: SupervisorLink) -> None:
        store = open_store(settings)
        clear_old_scratch(store)
        self._database = Database(settings.database)
        self._context = JobContext(self._database, store, PackCache(store, settings, link.show_life), trainer, link)
        self._folders = [store.scratch_folder.parent, settings.home / "cache", Path(tempfile.gettempdir())]
        """Where this worker writes on its own disk."""
        self._policies: dict[str, PolicyRunner] = {}

    def run(self, job_id: int, search_id: str) -> JobFailure | None:
        """Does the search's next piece of work. An error is not raised, but returned as what went wrong."""
        try:
            salt = 0
            for _ in range(_DECISIONS_FOR_A_JOB):
                if self._context.link.stop_requested or self._decide_and_act(job_id, search_id, salt):
                    break
                # Never 0, which tells a policy that there was no collision.
                salt = secrets.randbits(30) + 1
        except NotFoundError:
            # The search was deleted, perhaps before this job's last file was written.
            self._policies.pop(search_id, None)
            with suppress(OSError):
                self._context.store.delete(search_folder(search_id))
        except UnwantedError:
            return None
        except Exception as error:
            return failure_of(error, take_output(sys.stderr.fileno()), self._folders)
        return None

    def _decide_and_act(self, job_id: int, search_id: str, salt: int) -> bool:
        """Makes one decision and carries it out. False if another worker's decision overtook it."""
        with self._database.read() as session:
            search, at = search_and_time(session, search_id)
            worker_count = max(workers.count_alive(session, search.pool, at), 1)
            policy = None
            if _wants_trials(search):
                policy = self._policy_runner(session, search)
        if _has_chore(search):
            self._do_chore(job_id, search_id)
            return True
        if policy is None or not _has_room_for_a_trial(search):
            return True
        try:
            policy.time_runtime()
        except (InputError, SetupError) as error:
            chores.refuse(self._database, search_id, str(error))
            return True
        decision = policy.decide(search, seconds_left(search, at), worker_count, salt)
        if isinstance(decision.action, Wait | Finish):
            self._rest(search, policy, decision)
            return True
        trial = self._claim(job_id, policy, decision.action, decision.drop)
        if trial is None:
            return False
        self._train(job_id, search, policy, trial, worker_count)
        return True

    def _rest(self, search: SearchRow, policy: PolicyRunner, decision: Decision) -> None:
        """Records that the policy waits, or has finished."""
        reason = None
        if isinstance(decision.action, Finish):
            reason = decision.action.reason
        elif not search.count(TrialState.RUNNING) and not policy.has_pending_trial:
            raise RuntimeError("The policy waits, though no trial is running.")
        chores.rest(self._database, search.id, search.turn, reason, decision.drop)

    def _claim(self, job_id: int, policy: PolicyRunner, action: Start | Resume, drop: Sequence[int]) -> TrialRow | None:
        """Makes the trial this job's own, in one transaction. None if the decision was overtaken."""
        if isinstance(action, Resume):
            return attempts.resume(self._database, job_id, action, policy.epochs_of(action.number), drop)
        estimate = policy.estimate(action.params)
        if estimate is None:
            raise RuntimeError(f"The policy chose a point that cannot be trained: {action.params}")
        return attempts.start(self._database, job_id, action, estimate, drop)

    def _train(self, job_id: int, search: SearchRow, policy: PolicyRunner, trial: TrialRow, worker_count: int) -> None:
        claim = Claim(job_id, search.id, trial.number, trial.attempt)
        estimate = policy.estimate(trial.params)
        footprint = estimate.footprint if estimate else None
        run_attempt(self._context, search, policy.plan, claim, trial, worker_count, footprint)
        with suppress(OSError):
            results.release_files(self._context, search.id)

    def _policy_runner(self, session: Session, search: SearchRow) -> PolicyRunner:
        """The search's policy, up to date with its trials."""
        # Taking it out and putting it back keeps the dict in the order of last use.
        policy = self._policies.pop(search.id, None) or PolicyRunner(session, search, self._context)
        self._policies[search.id] = policy
        if len(self._policies) > _KEPT_POLICIES:
            longest_unused = next(iter(self._policies))
            del self._policies[longest_unused]
        policy.catch_up(session, search)
        return policy

    def _do_chore(self, job_id: int, search_id: str) -> None:
        if not chores.begin(self._database, job_id):
            time.sleep(_CHORE_PAUSE_SECONDS)
            return
        with self._database.read() as session:
            search = search_row(session, search_id)
            plan = plan_of(session, search)
        if search.space is None and search.active:
            self._read_hypermodel(search, plan)
            return
        if plan.spec.search.deploy:
            with suppress(SetupError):
                plan.pace = self._context.trainer.pace(plan.spec.search.deploy)
        try:
            results.publish(self._context, search, plan)
        except OSError as error:
            raise StoreFailedError(str(error)) from error

    def _read_hypermodel(self, search: SearchRow, plan: SearchPlan) -> None:
        """Runs the user's hypermodel to find its space, and stores that, or refuses the search if its spec is unfit."""
        try:
            whole = SearchPlan(plan.spec, plan.info, self._context.trainer.discover_space(plan))
            # Raises if a starting point is not in the space.
            whole.starting_points()
            options = plan.spec.search
            if options.max_parameters or options.max_flops or (options.deploy and options.deploy.has_limits):
                measure_hypermodel(whole, partial(self._context.measure, whole))
        except CodeError:
            raise
        except InputError as error:
            chores.refuse(self._database, search.id, str(error))
        else:
            chores.set_space(self._database, search.id, whole.space.model_dump(mode="json"))


def _wants_trials(search: SearchRow) -> bool:
    """Whether the search has its space, and has not reached a budget."""
    return search.active and search.stop_reason is None and search.space is not None


def _has_chore(search: SearchRow) -> bool:
    if search.export_wanted:
        return True
    return search.active and not _wants_trials(search) and not search.count(TrialState.RUNNING)


def _has_room_for_a_trial(search: SearchRow) -> bool:
    if search.parallel and search.count(TrialState.RUNNING) >= search.parallel:
        return False
    # While a search looks hopeless, only trials that were handed back go on.
    return not holds_back_trials(search) or search.count(TrialState.QUEUED) > 0

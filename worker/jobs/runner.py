"""Does one job in the trainer process: a search's next trial, or one of its chores."""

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
from cnntune.models.database import Database, now
from cnntune.models.locked import awaits_verdict, seconds_left
from cnntune.models.queries import plan_of, search_row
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
from cnntune.worker.search.policy import Finish, Resume, Start, Wait
from cnntune.worker.supervisor.channel import take_output

_DECISIONS_FOR_A_JOB = 10
_KEPT_POLICIES = 8


class JobRunner:
    def __init__(self, settings: Settings, trainer: Trainer, link: SupervisorLink) -> None:
        store = open_store(settings)
        clear_old_scratch(store)
        self._database = Database(settings.database)
        self._context = JobContext(self._database, store, PackCache(store, settings, link.show_life), trainer, link)
        self._folders = [store.scratch_folder.parent, settings.home / "cache", Path(tempfile.gettempdir())]
        self._policies: dict[str, PolicyRunner] = {}

    def run(self, job_id: int, search_id: str) -> JobFailure | None:
        try:
            for refusals in range(_DECISIONS_FOR_A_JOB):
                if self._context.link.stop_requested or self._try(
                    job_id, search_id, refusals and secrets.randbits(30) + 1
                ):
                    break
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

    def _try(self, job_id: int, search_id: str, salt: int) -> bool:
        """False if the policy's decision was overtaken by another worker's."""
        with self._database.read() as session:
            search = search_row(session, search_id)
            at = now(session)
            worker_count = max(len(workers.alive(session, search.pool, at)), 1)
            trains = search.active and search.stop_reason is None and search.space is not None
            policy = self._policy_runner(session, search) if trains else None
        running = search.count(TrialState.RUNNING)
        if search.export_wanted or (search.active and not trains and not running):
            self._do_chore(job_id, search_id)
            return True
        if policy is None or running >= (search.parallel or running + 1):
            return True
        if awaits_verdict(search) and not search.count(TrialState.QUEUED):
            return True
        try:
            policy.time_runtime()
        except (InputError, SetupError) as error:
            chores.refuse(self._database, search_id, str(error))
            return True
        decision = policy.decide(search, seconds_left(search, at), worker_count, salt)
        if isinstance(decision.action, Wait | Finish):
            reason = decision.action.reason if isinstance(decision.action, Finish) else None
            if reason is None and not running and not policy.has_pending_trial:
                raise RuntimeError("The policy waits, though no trial is running.")
            chores.rest(self._database, search_id, search.turn, reason, decision.drop)
            return True
        trial = self._claim(job_id, policy, decision.action, decision.drop)
        if trial is None:
            return False
        claim = Claim(job_id, search_id, trial.number, trial.attempt)
        estimate = policy.estimate(trial.params)
        footprint = estimate.footprint if estimate else None
        run_attempt(self._context, search, policy.plan, claim, trial, worker_count, footprint)
        with suppress(OSError):
            results.release_files(self._context, search_id)
        return True

    def _claim(self, job_id: int, policy: PolicyRunner, action: Start | Resume, drop: Sequence[int]) -> TrialRow | None:
        if isinstance(action, Resume):
            return attempts.resume(self._database, job_id, action, policy.epochs_of(action.number), drop)
        if (estimate := policy.estimate(action.params)) is None:
            raise RuntimeError(f"The policy chose a point that cannot be trained: {action.params}")
        return attempts.start(self._database, job_id, action, estimate, drop)

    def _policy_runner(self, session: Session, search: SearchRow) -> PolicyRunner:
        policy = self._policies.pop(search.id, None) or PolicyRunner(session, search, self._context)
        self._policies = {**dict(list(self._policies.items())[1 - _KEPT_POLICIES :]), search.id: policy}
        policy.catch_up(session, search)
        return policy

    def _do_chore(self, job_id: int, search_id: str) -> None:
        if not chores.begin(self._database, job_id):
            time.sleep(0.2)
            return
        with self._database.read() as session:
            search = search_row(session, search_id)
            plan = plan_of(session, search)
        if search.space is None and search.active:
            self._read_hypermodel(search, plan)
            return
        with suppress(SetupError):
            plan.pace = self._context.trainer.pace(plan.spec.search.deploy) if plan.spec.search.deploy else plan.pace
        try:
            results.publish(self._context, search, plan)
        except OSError as error:
            raise StoreFailedError(str(error)) from error

    def _read_hypermodel(self, search: SearchRow, plan: SearchPlan) -> None:
        try:
            whole = SearchPlan(plan.spec, plan.info, self._context.trainer.discover_space(plan))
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

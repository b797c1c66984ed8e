"""Puts one search's rows before its policy."""

from functools import lru_cache
from json import loads

from sqlalchemy.orm import Session

from cnntune.models.queries import changed_trials, plan_of
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.spec.base import Params
from cnntune.spec.errors import InputError
from cnntune.spec.footprint import FASTEST_PACE
from cnntune.spec.glances import glance_for
from cnntune.spec.language.space import point_key
from cnntune.spec.network.receptive_field import receptive_share
from cnntune.spec.network.survey import survey
from cnntune.spec.states import TrialState
from cnntune.spec.wire.reports import GlanceScore
from cnntune.worker.contract import CodeError
from cnntune.worker.jobs.context import JobContext
from cnntune.worker.search.policy import Decision, Estimate, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.registry import policy_for

_INHERITED_POINTS = 3


class PolicyRunner:
    """It may be dropped at any time: keeping it only saves reading unchanged rows again."""

    def __init__(self, session: Session, search: SearchRow, context: JobContext) -> None:
        self.plan = plan_of(session, search)
        self._context = context
        self._trials: dict[int, TrialSnapshot] = {}
        self._started: set[str] = set()
        self._revision = 0
        self._estimate = lru_cache(maxsize=50_000)(self._estimate_anew)
        options = self.plan.spec.search
        self._earlier = self._inherit(session, options.start_from) if options.start_from else []
        self._first_points = self.plan.starting_points()
        self._first_points += [trial.params for trial in self._earlier if trial.curve][:_INHERITED_POINTS]
        plan = self.plan
        problem = Problem(plan.space, plan.maximize, plan.seed, self.estimate, plan.runs_code, glance_for(plan))
        self._policy = lru_cache(maxsize=1)(lambda: policy_for(self.plan, problem))

    def time_runtime(self) -> None:
        """Comes before any estimate. Raises CnntuneError if, on this worker, `search.deploy` cannot be met."""
        if (deploy := self.plan.spec.search.deploy) and self.plan.pace is FASTEST_PACE:
            self.plan.pace = self._context.trainer.pace(deploy)
            if deploy.max_milliseconds and not self._trials:
                survey(self.plan)

    def catch_up(self, session: Session, search: SearchRow) -> None:
        for trial in changed_trials(session, search.id, self._revision):
            self._trials[trial.number] = _snapshot(trial)
            self._started.add(point_key(trial.params))
        self._revision = search.revision

    @property
    def has_pending_trial(self) -> bool:
        return any(trial.state.pending for trial in self._trials.values())

    def epochs_of(self, number: int) -> int:
        return len(self._trials[number].curve)

    def estimate(self, params: Params) -> Estimate | None:
        return self._estimate(point_key(params))

    def decide(self, search: SearchRow, seconds_left: float | None, workers: int, salt: int) -> Decision:
        trials = list(self._trials.values())
        if handed_back := [trial for trial in trials if trial.state is TrialState.QUEUED]:
            trial = handed_back[salt % len(handed_back)]
            return Decision(Resume(trial.number, trial.until_epoch))
        trials_left = None if search.max_trials is None else max(search.max_trials - len(trials), 0)
        for params in self._first_points if trials_left != 0 else ():
            if point_key(params) not in self._started and (estimate := self.estimate(params)):
                return Decision(Start(params, estimate.epochs))
        workers = min(workers, search.parallel or workers)
        situation = Situation(trials, trials_left, seconds_left, workers, self._earlier, salt)
        return self._policy().decide(situation)

    def _estimate_anew(self, key: str) -> Estimate | None:
        self._context.check_in()
        params = loads(key)
        try:
            recipe = self.plan.recipe(params)
            blueprint = self.plan.known_blueprint(params)
            size = self.plan.size(params, lambda point: self._context.measure(self.plan, point))
        except CodeError:
            raise
        except InputError:
            return None
        if size is None or self.plan.exceeded_limit(size):
            return None
        batch_size = None if recipe.batch_size == "auto" else recipe.batch_size
        seen_share = receptive_share(blueprint) if blueprint else 1.0
        epochs, footprint = size.epochs or recipe.epochs, self.plan.footprint(size)
        return Estimate(epochs, size.flops, size.parameter_count, batch_size, seen_share, size.resumable, footprint)

    def _inherit(self, session: Session, search_id: str) -> list[TrialSnapshot]:
        """The earlier search's trials that are points of this space, best first."""
        names = {parameter.name for parameter in self.plan.space.parameters}
        inherited = []
        rows = changed_trials(session, search_id)
        sign = -1 if self.plan.maximize else 1
        for row in sorted(rows, key=lambda row: (row.score is None, sign * (row.score or 0))):
            try:
                shared = {name: value for name, value in row.params.items() if name in names}
                inherited.append(_snapshot(row, self.plan.complete_point(shared, "")))
            except InputError:
                continue
        return [trial for trial in inherited if not trial.state.pending]


def _snapshot(trial: TrialRow, params: Params | None = None) -> TrialSnapshot:
    profile = trial.profile or {}
    setup_seconds = profile.get("seconds", {}).get("tracing", 0.0)
    point = trial.params if params is None else params
    return TrialSnapshot(
        trial.number,
        point,
        trial.state,
        trial.curve,
        trial.seconds,
        setup_seconds,
        trial.until_epoch,
        trial.note,
        profile.get("inference_ms") or 0.0,
        profile.get("mixed_precision", False),
        GlanceScore.model_validate(profile["glance"]) if profile.get("glance") else None,
    )

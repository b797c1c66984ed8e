"""Turns one search's rows into what its policy sees, and asks the policy for a decision."""

from functools import cached_property, lru_cache
from json import loads

from sqlalchemy.orm import Session

from cnntune.models.queries import changed_trials, plan_of
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.spec.base import Params
from cnntune.spec.errors import InputError
from cnntune.spec.footprint import FASTEST_PACE
from cnntune.spec.language.space import point_key
from cnntune.spec.network.receptive_field import receptive_share
from cnntune.spec.network.survey import survey
from cnntune.spec.states import TrialState
from cnntune.worker.contract import CodeError
from cnntune.worker.jobs.context import JobContext
from cnntune.worker.search.policy import Decision, Estimate, Policy, Problem, Resume, Situation, Start, TrialSnapshot
from cnntune.worker.search.registry import policy_for

_INHERITED_POINTS = 3
"""So many of an earlier search's best points are trained again, before the policy chooses any."""
_CACHED_ESTIMATES = 50_000


class PolicyRunner:
    """One search's policy, with a copy of its trials. Call `catch_up` before each decision.

    It may be dropped at any time: keeping it only saves reading unchanged rows again.
    """

    def __init__(self, session: Session, search: SearchRow, context: JobContext) -> None:
        self.plan = plan_of(session, search)
        self._context = context
        self._trials: dict[int, TrialSnapshot] = {}
        self._started: set[str] = set()
        self._revision = 0
        self._estimate = lru_cache(maxsize=_CACHED_ESTIMATES)(self._estimate_anew)
        self._earlier: list[TrialSnapshot] = []
        if self.plan.spec.search.start_from:
            self._earlier = self._earlier_trials(session, self.plan.spec.search.start_from)
        self._first_points = self.plan.starting_points()
        self._first_points += [trial.params for trial in self._earlier if trial.curve][:_INHERITED_POINTS]

    @cached_property
    def _policy(self) -> Policy:
        """Made on first use, since a policy may estimate points as it is made, and `time_runtime` must come first."""
        plan = self.plan
        problem = Problem(plan.space, plan.maximize, plan.seed, self.estimate, plan.runs_code, plan.info.samples)
        return policy_for(plan, problem)

    def time_runtime(self) -> None:
        """Measures how fast the runtime that `search.deploy` names is on this worker. Call it before any estimate.

        Raises CnntuneError if `search.deploy` cannot be met here.
        """
        deploy = self.plan.spec.search.deploy
        is_unmeasured = self.plan.pace is FASTEST_PACE
        if deploy and is_unmeasured:
            self.plan.pace = self._context.trainer.pace(deploy)
            if deploy.max_milliseconds and not self._trials:
                # Raises if no point is fast enough at the measured pace.
                survey(self.plan)

    def catch_up(self, session: Session, search: SearchRow) -> None:
        """Reads the trials that have changed since the last call."""
        for trial in changed_trials(session, search.id, self._revision):
            self._trials[trial.number] = _snapshot(trial, trial.params)
            self._started.add(point_key(trial.params))
        self._revision = search.revision

    @property
    def has_pending_trial(self) -> bool:
        return any(trial.state.pending for trial in self._trials.values())

    def epochs_of(self, number: int) -> int:
        return len(self._trials[number].curve)

    def estimate(self, params: Params) -> Estimate | None:
        """The point's size and length, or None if it is infeasible."""
        return self._estimate(point_key(params))

    def decide(self, search: SearchRow, seconds_left: float | None, workers: int, salt: int) -> Decision:
        """The next action: a trial that was handed back, else a starting point, else the policy's choice."""
        trials = list(self._trials.values())
        handed_back = [trial for trial in trials if trial.state is TrialState.QUEUED]
        if handed_back:
            trial = handed_back[salt % len(handed_back)]
            return Decision(Resume(trial.number, trial.until_epoch))
        trials_left = None
        if search.max_trials is not None:
            trials_left = max(search.max_trials - len(trials), 0)
        if trials_left != 0 and (start := self._next_starting_point()):
            return Decision(start)
        workers = min(workers, search.parallel or workers)
        return self._policy.decide(Situation(trials, trials_left, seconds_left, workers, self._earlier, salt))

    def _next_starting_point(self) -> Start | None:
        for params in self._first_points:
            if point_key(params) not in self._started and (estimate := self.estimate(params)):
                return Start(params, estimate.epochs)
        return None

    def _estimate_anew(self, key: str) -> Estimate | None:
        self._context.check_in()
        params = loads(key)
        try:
            recipe = self.plan.recipe(params)
            blueprint = self.plan.known_blueprint(params)
            size = self.plan.size(params, lambda point: self._context.measure(self.plan, point))
        except CodeError:
            # Code that this worker cannot load says nothing about the point.
            raise
        except InputError:
            return None
        if size is None or self.plan.exceeded_limit(size):
            return None
        batch_size = None if recipe.batch_size == "auto" else recipe.batch_size
        seen_share = receptive_share(blueprint) if blueprint else 1.0
        return Estimate(
            epochs=size.epochs or recipe.epochs,
            flops=size.flops,
            parameter_count=size.parameter_count,
            batch_size=batch_size,
            receptive_share=seen_share,
            resumable=size.resumable,
            footprint=self.plan.footprint(size),
        )

    def _earlier_trials(self, session: Session, search_id: str) -> list[TrialSnapshot]:
        """The earlier search's trials that are points of this space and are not pending, best first."""
        names = {parameter.name for parameter in self.plan.space.parameters}
        sign = 1 if self.plan.maximize else -1
        rows = sorted(changed_trials(session, search_id), key=lambda row: (row.score is None, -sign * (row.score or 0)))
        trials = []
        for row in rows:
            shared = {name: value for name, value in row.params.items() if name in names}
            try:
                trials.append(_snapshot(row, self.plan.complete_point(shared, "")))
            except InputError:
                continue
        return [trial for trial in trials if not trial.state.pending]


def _snapshot(trial: TrialRow, params: Params) -> TrialSnapshot:
    profile = trial.profile or {}
    return TrialSnapshot(
        number=trial.number,
        params=params,
        state=trial.state,
        curve=trial.curve,
        seconds=trial.seconds,
        setup_seconds=profile.get("seconds", {}).get("tracing", 0.0),
        until_epoch=trial.until_epoch,
        note=trial.note,
        inference_ms=profile.get("inference_ms") or 0.0,
        mixed_precision=profile.get("mixed_precision", False),
    )

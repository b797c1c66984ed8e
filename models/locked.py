"""A search under its lock: the bookkeeping that every transition shares."""

from collections.abc import Iterable
from typing import Literal

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, defer

from cnntune.models.database import now
from cnntune.models.stored_text import plain
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.models.winners import may_win, winner
from cnntune.spec.errors import NotFoundError
from cnntune.spec.objectives import is_better
from cnntune.spec.states import SearchState, StopReason, TrialState
from cnntune.spec.wire.payloads import Best

Stopper = Literal["user", "policy", "budget"]

LONGEST_COUNTED_SILENCE = 10.0
"""A live trial is heard from more often than this, so a longer gap is downtime, which uses no budget."""
_HOPELESS_FAILURES = 5
"""A search with no score fails after so many trials have raised errors, which are likely to have one cause."""
_HOPELESS_TRIALS = 30
"""The same, counting diverged and out-of-memory trials too. Other points may well avoid those."""

_SELDOM_NEEDED = (SearchRow.space, SearchRow.classes, SearchRow.statistics, SearchRow.test)
LOCKING_SEARCHES = (
    select(SearchRow)
    .options(*map(defer, _SELDOM_NEEDED))
    .with_for_update(key_share=True)
    .execution_options(populate_existing=True)
)
"""Reads and locks searches. A large column is read only if it is used, since others wait for the lock meanwhile."""
_LOCKING_BY_ID = LOCKING_SEARCHES.where(SearchRow.id == bindparam("search_id"))


def seconds_used(search: SearchRow, at: float) -> float:
    """How much of its time budget the search has used by the time `at`. Time counts only while a trial runs."""
    if not search.count(TrialState.RUNNING):
        return search.seconds
    return search.seconds + min(max(at - search.counted_at, 0), LONGEST_COUNTED_SILENCE)


def seconds_left(search: SearchRow, at: float) -> float | None:
    """The time that is left for trials, or None with no time budget."""
    if search.trial_seconds is None:
        return None
    return search.trial_seconds - seconds_used(search, at)


def _looks_hopeless(search: SearchRow) -> bool:
    broken = search.count(TrialState.FAILED, TrialState.DIVERGED, TrialState.OUT_OF_MEMORY)
    return search.best is None and (search.count(TrialState.FAILED) >= _HOPELESS_FAILURES or broken >= _HOPELESS_TRIALS)


def holds_back_trials(search: SearchRow) -> bool:
    """Whether new trials are held back: many have broken, none has a score, and some are still under way."""
    return _looks_hopeless(search) and search.count(TrialState.QUEUED, TrialState.RUNNING) > 0


class LockedSearch:
    """A search's row, locked until the session's transaction ends, with the changes that can be made to it.

    Going through its methods keeps the trial counts, the best trial and the revision right. Taking the lock also adds
    the time since the last one to the search's, unless `count_time` is false.
    """

    def __init__(self, session: Session, row: SearchRow, at: float, *, count_time: bool = True) -> None:
        """`row` must have been read under its lock, and the time `at` after that."""
        self.session = session
        self.row = row
        self.now = at
        self._revision = row.revision + 1
        if count_time:
            row.seconds = seconds_used(row, self.now)
        row.counted_at = self.now

    def touch(self, trial: TrialRow | None = None) -> None:
        """Marks the search, and the trial if given, as changed, so that the next poll sees them."""
        self.row.revision = self._revision
        if trial is not None:
            trial.revision = self._revision

    def wake(self) -> None:
        """Has the policy asked again, since something has happened that may change its answer."""
        self.row.turn += 1
        self.row.waiting = False
        self.touch()

    def trial(self, number: int) -> TrialRow | None:
        return self.session.get(TrialRow, (self.row.id, number))

    def trials_in(self, *states: TrialState) -> list[TrialRow]:
        query = select(TrialRow).where(TrialRow.search_id == self.row.id, TrialRow.state.in_(states))
        return list(self.session.scalars(query))

    def add(self, trial: TrialRow) -> None:
        self._tally(trial.state, +1)
        self.touch(trial)
        self.session.add(trial)
        self.session.flush()

    def move(self, trial: TrialRow, state: TrialState, by: Stopper = "user") -> None:
        """Changes the trial's state. `by` is recorded only if the trial is stopped."""
        if trial.state is TrialState.RUNNING:
            *earlier, last = trial.attempts
            trial.attempts = [*earlier, {**last, "finished_at": self.now, "clock_end": self.row.seconds}]
            trial.progress = None
        self._tally(trial.state, -1)
        self._tally(state, +1)
        trial.state = state
        trial.stopped_by = None
        if state is TrialState.STOPPED:
            trial.stopped_by = by
        self.touch(trial)
        if state is not TrialState.RUNNING:
            self.wake()
        if state.broken:
            self.forget_score(trial)
            self._give_up_if_hopeless(trial)

    def move_all(self, trials: Iterable[TrialRow], state: TrialState, by: Stopper = "user") -> None:
        for trial in trials:
            self.move(trial, state, by)

    def drop(self, numbers: Iterable[int]) -> None:
        """Stops those of the trials that are paused, as a policy has asked."""
        trials = filter(None, map(self.trial, numbers))
        self.move_all([trial for trial in trials if trial.state is TrialState.PAUSED], TrialState.STOPPED, "policy")

    def offer_best(self, trial: TrialRow) -> None:
        """Chooses the search's winner again, after this trial's best epoch has changed."""
        assert trial.score is not None
        row = self.row
        if row.best is None:
            self._set_best(trial)
        elif may_win(row, trial.score):
            self._set_best(winner(self.session, self.row))

    def forget_score(self, trial: TrialRow) -> None:
        trial.score = trial.best_epoch = trial.loss = trial.spread = None
        if self.row.best and self.row.best.number == trial.number:
            self._set_best(winner(self.session, self.row))

    def apply_budget(self) -> None:
        """Winds the search down if it has met its target or used its time, but never before it has a model."""
        row = self.row
        if not row.active or row.stop_reason or row.best is None:
            return
        if row.target is not None and not is_better(row.target, row.best.score, maximize=row.maximize):
            self.wind_down(StopReason.TARGET)
        elif row.trial_seconds is not None and row.seconds >= row.trial_seconds:
            self.wind_down(StopReason.MAX_MINUTES)

    def wind_down(self, reason: StopReason) -> None:
        """Lets no more trials start. Running ones stop at their next report, and a last job exports the winner."""
        self.row.stop_reason = reason
        resting = self.trials_in(TrialState.QUEUED, TrialState.PAUSED)
        by: Stopper = "budget" if self.row.cut_short else "policy"
        self.move_all(resting, TrialState.STOPPED, by)
        self.wake()

    def pause(self, cause: str | None = None) -> None:
        self.row.state = SearchState.PAUSED
        self.row.error = cause
        self.move_all(self.trials_in(TrialState.QUEUED), TrialState.PAUSED)
        self.touch()

    def fail_export(self, cause: str) -> None:
        """Gives up the export of a search that is not active. One that has failed keeps its own error."""
        self.row.export_wanted = False
        self.row.wanted_models = []
        if self.row.state is not SearchState.FAILED:
            self.row.error = cause
        self.touch()

    def end(self, state: SearchState, reason: StopReason, error: str | None = None) -> None:
        """Puts the search in a final state, and cancels its unfinished trials."""
        self.row.state = state
        self.row.stop_reason = reason
        self.row.error = error and plain(error)
        self.row.finished_at = self.now
        self.move_all(self.trials_in(TrialState.QUEUED, TrialState.RUNNING, TrialState.PAUSED), TrialState.CANCELLED)
        self.touch()

    def _set_best(self, trial: TrialRow | None) -> None:
        if trial is None:
            self.row.best = None
        else:
            self.row.best = Best.model_validate({**vars(trial), "epoch": trial.best_epoch})

    def _tally(self, state: TrialState, change: int) -> None:
        counts = {**self.row.trial_states, state.value: self.row.count(state) + change}
        self.row.trial_states = {name: count for name, count in counts.items() if count}

    def _give_up_if_hopeless(self, last: TrialRow) -> None:
        if self.row.active and _looks_hopeless(self.row) and not holds_back_trials(self.row):
            broken = self.row.count(*(state for state in TrialState if state.broken))
            self.end(SearchState.FAILED, StopReason.FAILURES, no_score_message(broken, last))


def lock_search(session: Session, search_id: str) -> LockedSearch:
    """Waits for the search's lock, which lasts until the session's transaction ends."""
    row = session.scalar(_LOCKING_BY_ID, {"search_id": search_id})
    if row is None:
        raise NotFoundError(f"There is no search {search_id!r}.")
    return LockedSearch(session, row, now(session))


def no_score_message(broken: int, last: TrialRow | None) -> str:
    if last is None:
        return "No trial finished an epoch."
    return f"No trial gave a score, and {broken} broke. Trial {last.number} ({last.state}): {last.error}"

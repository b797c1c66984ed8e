"""Which trial wins: the best score, unless the validation data cannot tell it from a surer or a far cheaper one.

1. The top scorer leads.
2. Of the trials within one validation sample's worth of it, the *surest* has the lowest validation loss.
3. With `search.prefer_cheaper`, a trial that is far cheaper than the surest, and within one standard deviation of the
   top score, wins if its error is lower once both have a handicap for their size.

`spec/noise.py` has the arithmetic.
"""

from typing import Any

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from cnntune.models.tables import SearchRow, TrialRow
from cnntune.spec.noise import log_error, near_tie, paired_deviation, size_handicap
from cnntune.spec.objectives import is_better

_BY_LOSS = (TrialRow.loss.is_(None), TrialRow.loss, TrialRow.number)
_FAR_CHEAPER = 4
"""The factor in weights times FLOPs, such as for a model of half the size that takes half the time."""


def ranking(search: SearchRow) -> tuple[Any, ...]:
    """Orders trials from the best. Among equal scores the lower validation loss wins, and then the first trial."""
    if search.maximize:
        return (TrialRow.score.desc(), *_BY_LOSS)
    return (TrialRow.score.asc(), *_BY_LOSS)


def deliverable(search: SearchRow) -> Select[TrialRow]:
    """The trials that have a score and their weights."""
    return select(TrialRow).where(
        TrialRow.search_id == search.id, TrialRow.score.is_not(None), TrialRow.weights_key.is_not(None)
    )


def may_win(search: SearchRow, score: float) -> bool:
    """Whether a trial with this score could change the winner. A quick test that saves the queries of `winner`."""
    if search.best is None or _prefers_cheaper(search):
        return True
    return not is_better(search.best.score, score + _tie(search), maximize=search.maximize)


def top_scorer(session: Session, search: SearchRow) -> TrialRow | None:
    return session.scalar(deliverable(search).order_by(*ranking(search)).limit(1))


def winner(session: Session, search: SearchRow) -> TrialRow | None:
    top = top_scorer(session, search)
    if top is None or top.score is None:
        return None
    surest = top
    tie = _tie(search)
    if top.loss is not None and tie:
        surest = session.scalars(_within(search, top.score, tie).order_by(*_BY_LOSS).limit(1)).one()
    if not (search.samples and _prefers_cheaper(search)):
        return surest
    samples = search.samples

    def handicapped_error(trial: TrialRow) -> float:
        assert trial.score is not None
        error = log_error(trial.score, samples, is_proportion=search.maximize)
        return error + size_handicap(trial.parameter_count, trial.flops)

    noise = paired_deviation(search.objective, top.score, samples)
    equals = session.scalars(_within(search, top.score, noise).order_by(*_BY_LOSS))
    return min([surest, *(trial for trial in equals if is_far_cheaper(trial, surest))], key=handicapped_error)


def is_far_cheaper(trial: TrialRow, other: TrialRow) -> bool:
    return _FAR_CHEAPER * trial.parameter_count * trial.flops <= other.parameter_count * other.flops


def _within(search: SearchRow, top_score: float, reach: float) -> Select[TrialRow]:
    """The trials at most `reach` behind the top score. If that has met the search's target, they must have too."""
    met_targets = []
    if search.target is not None and not is_better(search.target, top_score, maximize=search.maximize):
        met_targets.append(search.target)
    if search.maximize:
        return deliverable(search).where(TrialRow.score >= max([top_score - reach, *met_targets]))
    return deliverable(search).where(TrialRow.score <= min([top_score + reach, *met_targets]))


def _tie(search: SearchRow) -> float:
    """One validation sample's worth. Only scores that are maximised have near-ties."""
    if not search.maximize:
        return 0.0
    return near_tie(search.objective, search.samples)


def _prefers_cheaper(search: SearchRow) -> bool:
    return bool(search.spec.get("search", {}).get("prefer_cheaper"))

"""Says how the winner came about, where its values and the leaderboard do not tell."""

from collections.abc import Iterator

from sqlalchemy.orm import Session

from cnntune.models.queries import trial_row
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.models.winners import is_far_cheaper, top_scorer
from cnntune.spec.plan import SearchPlan


def origins(session: Session, search: SearchRow, plan: SearchPlan, winner: TrialRow) -> Iterator[str]:
    """Sentences for the verdict: on an earlier search, a higher score that was passed over, and any parents."""
    if plan.has_parent(winner.params):
        yield "It goes on from the earlier search's winner."
    top = top_scorer(session, search)
    if top and top.score != winner.score and is_far_cheaper(winner, top):
        yield (
            f"Trial {top.number} scored {top.score:.3g} in validation, against {winner.score:.3g}. That is within "
            "chance, so the smaller or quicker model was delivered."
        )
    inherited = []
    trial = winner
    while trial.parent:
        inherited.append(f"trial {trial.parent} up to epoch {trial.inherited_epochs}")
        trial = trial_row(session, search.id, trial.parent)
    if inherited:
        yield f"It was first trained with the values of {', then '.join(reversed(inherited))}."

"""The API's answers that a report carries, under the addresses at which the dashboard asks for them."""

import base64
from contextlib import suppress
from typing import Any

from cnntune.api.routes.datasets import get_picture
from cnntune.api.routes.insights import get_insights, get_spec_text
from cnntune.api.routes.trials import get_trial, trial_page
from cnntune.api.service import Service
from cnntune.api.statuses import read_status
from cnntune.spec.errors import CnntuneError
from cnntune.spec.wire.payloads import SearchStatus, Trial
from cnntune.spec.wire.reports import Evaluation

# More of either would make the report's file larger.
_DETAILED_TRIALS = 10
_PICTURES = 24
_NO_LIMIT = 2**30


def snapshot(service: Service, search_id: str, *, importance: bool) -> dict[str, Any]:
    """Every answer that the dashboard needs to show a search, by its address under /v1."""
    search = read_status(service, search_id)
    trials = trial_page(service, search_id, after=0, limit=_NO_LIMIT, cursor="0", epochs=False)
    base = f"searches/{search_id}"
    return {
        base: search,
        f"{base}/trials": trials,
        f"{base}/insights": get_insights(service, search_id, importance),
        f"{base}/spec.yaml": get_spec_text(service, search_id),
        **{f"{base}/trials/{n}": get_trial(service, search_id, n) for n in _worth_detail(search, trials.items)},
        **_pictures(service, search),
    }


def _worth_detail(search: SearchStatus, trials: list[Trial]) -> list[int]:
    """The numbers of the best trials, and of the first ones that broke."""
    sign = -1 if search.maximize else 1
    ranked = sorted((sign * trial.score, trial.number) for trial in trials if trial.score is not None)
    broken = [trial.number for trial in trials if trial.state.broken]
    return [number for _, number in ranked[:_DETAILED_TRIALS]] + broken[:_DETAILED_TRIALS]


def _shown_samples(evaluation: Evaluation) -> set[int]:
    mistakes = {each.sample for each in evaluation.mistakes[:_PICTURES]}
    suspects = {each.sample for each in evaluation.suspects[:_PICTURES]}
    return mistakes | suspects


def _pictures(service: Service, search: SearchStatus) -> dict[str, str]:
    if search.evaluation is None:
        return {}
    pictures = {}
    # A report is still worth having when the data set's files are out of reach.
    with suppress(CnntuneError, OSError):
        for sample in _shown_samples(search.evaluation):
            png = base64.b64encode(get_picture(service, search.dataset_id, sample).body).decode()
            pictures[f"datasets/{search.dataset_id}/samples/{sample}/picture"] = f"data:image/png;base64,{png}"
    return pictures

"""What must be true of a scripted search, whatever happened to the fleet meanwhile."""

from collections import Counter
from itertools import pairwise

from tests.scripted import scripted_score
from tests.servers import eventually


def faults(search):
    """Empty for a search that ran its whole budget exactly once."""
    status, trials = search.status(), search.trials()
    found = [f"trial {trial.number} {fault}" for trial in trials for fault in _trial_faults(trial)]
    scores = [trial.score for trial in trials if trial.score is not None]
    checks = {
        f"is {status.state}: {status.error}": status.state == "completed",
        f"has {len(trials)} trials of {status.max_trials}": len(trials) == status.max_trials,
        "tried a point twice": len({trial.params["units"] for trial in trials}) == len(trials),
        "counts its trials wrongly": status.trial_states == Counter(trial.state for trial in trials),
        "has the wrong winner": status.best and status.best.score == max(scores),
        "exported another model": status.test and status.test.score == status.best.score,
        "ran too many trials at once": most_at_once(trials) <= status.spec["search"].get("parallel", len(trials)),
    }
    return found + [f"the search {fault}" for fault, holds in checks.items() if not holds]


def most_at_once(trials):
    attempts = [attempt for trial in trials for attempt in trial.attempts if attempt.finished_at]
    changes = sorted(edge for each in attempts for edge in ((each.started_at, +1), (each.finished_at, -1)))
    running = most = 0
    for _, change in changes:
        running += change
        most = max(most, running)
    return most


def _trial_faults(trial):
    epochs = list(range(1, trial.max_epochs + 1))
    ended = all(attempt.finished_at for attempt in trial.attempts)
    checks = {
        f"is {trial.state}: {trial.error}": trial.state == "completed",
        "lost or repeated an epoch": [epoch.epoch for epoch in trial.epochs] == epochs,
        "has a wrong curve": trial.curve == [scripted_score(trial.params, epoch) for epoch in epochs],
        "has attempts that overlap or never ended": ended
        and all(first.finished_at <= second.started_at for first, second in pairwise(trial.attempts)),
    }
    return [fault for fault, holds in checks.items() if not holds]


def finishes_whole(search):
    eventually(lambda: search.state.ended or search.state == "paused")
    assert faults(search) == []


def after_epoch(search, epoch=1):
    """The first trial, once it has recorded that epoch."""
    return eventually(lambda: [trial for trial in search.trials()[:1] if len(trial.curve) >= epoch])[0]

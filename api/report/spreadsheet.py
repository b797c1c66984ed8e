"""`trials.csv` and `mistakes.csv`."""

from collections.abc import Sequence

from cnntune.models.tables import TrialRow
from cnntune.spec.text.spreadsheets import csv_text
from cnntune.spec.wire.reports import Mistake

_OWN_COLUMNS = ("number", "state", "score", "best_epoch", "epochs_trained", "seconds", "parameter_count", "flops")
_MISTAKE_COLUMNS = ("source", "sample", "label", "predicted", "confidence")


def trials_csv(trials: Sequence[TrialRow], parameter_names: Sequence[str]) -> str:
    """A row for each trial. A parameter that a trial did not use is empty."""
    used = {name for trial in trials for name in trial.params}
    names = [name for name in parameter_names if name in used]
    headings = [_parameter_heading(name) for name in names]
    rows: list[list[object]] = [[*_OWN_COLUMNS, *headings, "error"]]
    for trial in trials:
        own = [trial.number, trial.state, trial.score, trial.best_epoch, len(trial.curve), round(trial.seconds, 3)]
        rows.append([*own, trial.parameter_count, trial.flops, *map(trial.params.get, names), trial.error])
    return csv_text(rows)


def _parameter_heading(name: str) -> str:
    if name in (*_OWN_COLUMNS, "error"):
        return f"params.{name}"
    return name


def mistakes_csv(mistakes: Sequence[Mistake]) -> str:
    return csv_text([_MISTAKE_COLUMNS, *([getattr(each, column) for column in _MISTAKE_COLUMNS] for each in mistakes)])

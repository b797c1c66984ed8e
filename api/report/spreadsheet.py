"""`trials.csv` and `mistakes.csv`."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from cnntune.models.tables import TrialRow
from cnntune.spec.wire.reports import Mistake

_OWN_COLUMNS = ("number", "state", "score", "best_epoch", "epochs_trained", "seconds", "parameter_count", "flops")
_MISTAKE_COLUMNS = ("source", "sample", "label", "predicted", "confidence")
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def trials_csv(trials: Sequence[TrialRow], parameter_names: Sequence[str]) -> str:
    """A row for each trial. A parameter that a trial did not use is empty."""
    used = {name for trial in trials for name in trial.params}
    names = [name for name in parameter_names if name in used]
    headings = [f"params.{name}" if name in (*_OWN_COLUMNS, "error") else name for name in names]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, [*_OWN_COLUMNS, *headings, "error"]))
    for trial in trials:
        own = [trial.number, trial.state, trial.score, trial.best_epoch, len(trial.curve), round(trial.seconds, 3)]
        values = [*own, trial.parameter_count, trial.flops, *map(trial.params.get, names), trial.error]
        writer.writerow(map(_cell, values))
    return text.getvalue()


def mistakes_csv(mistakes: Sequence[Mistake]) -> str:
    text = io.StringIO()
    rows = ([_cell(getattr(mistake, column)) for column in _MISTAKE_COLUMNS] for mistake in mistakes)
    csv.writer(text).writerows([_MISTAKE_COLUMNS, *rows])
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_STARTS_A_FORMULA) else value
    return json.dumps(value) if isinstance(value, list | dict) else value

"""A search as the trackers need it."""

import json
from typing import Any

from cnntune.spec.wire.payloads import SearchStatus, Trial


class SearchRecord(SearchStatus):
    """What search.json holds."""

    trials: list[Trial]

    def summary(self, trial: Trial) -> dict[str, float]:
        """The numbers that are known once for a trial, and not for each epoch."""
        numbers = {"score": trial.score, "parameter_count": trial.parameter_count, "flops": trial.flops}
        if self.test and self.is_winner(trial):
            numbers |= {f"test_{name}": value for name, value in self.test.metrics.items()}
        return {name: value for name, value in (numbers | {"seconds": trial.seconds}).items() if value is not None}

    def is_winner(self, trial: Trial) -> bool:
        return self.best is not None and self.best.number == trial.number


def flat(value: Any) -> str | float | bool:
    """A parameter's value as a tracker takes it."""
    if isinstance(value, str | int | float):
        return value
    return json.dumps(value)

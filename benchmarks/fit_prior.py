"""Fits what `auto` expects of backbones to the recorded trials, and writes it to `effects.json`.

    python -m benchmarks.fit_prior

Each data set has its own effects, which lie around the common `mean`; that lies around the `guess`, as widely as they
do. Expectation maximisation then gives: mean = (guess + the sum of each set's effects) / (1 + the number of sets).
"""

import json
from contextlib import contextmanager

import numpy as np

from benchmarks.record_photos import TABLES, read_table
from cnntune.spec.noise import log_error
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.search.pretrained import prior
from cnntune.worker.search.pretrained.candidates import Candidates, SplitSizes
from cnntune.worker.search.pretrained.error_model import ErrorModel, ObservedError, expected_tuning_effects

STORED = json.loads(prior.EFFECTS_FILE.read_text())
SET_BY_THE_SEARCH = ("difficulty", "tuning", "tuning length", "strength")
"""These have no common value."""
ROUNDS = 20


class Table:
    def __init__(self, path):
        self.name, (self.info, trials) = path.stem, read_table(path)
        plans = [SearchPlan(parse_spec({"dataset": "data", **trial["spec"]}), self.info) for trial in trials]
        self.sizes = SplitSizes.of(plans[0])
        self.outcomes = [
            ObservedError(Candidates(plan).at({}), log_error(trial["score"], self.sizes.validation, is_proportion=True))
            for plan, trial in zip(plans, trials, strict=True)
        ]
        self._tuning = expected_tuning_effects(self.outcomes, self.sizes, plans[0])

    def forecast(self):
        """What all of its trials say, under the prior as it now stands."""
        return ErrorModel(self.outcomes, [], self.sizes.validation, self._tuning, is_proportion=True)


def read_tables():
    return [Table(path) for path in sorted(TABLES.glob("*.jsonl"))]


@contextmanager
def believing(means):
    before = dict(prior.EFFECTS)
    prior.EFFECTS.update({name: before[name]._replace(mean=mean) for name, mean in means.items()})
    try:
        yield
    finally:
        prior.EFFECTS.update(before)


def fitted_means(tables):
    guesses = {name: effect["guess"] for name, effect in STORED.items() if name not in SET_BY_THE_SEARCH}
    means = guesses
    for _ in range(ROUNDS):
        with believing(means):
            totals = dict(zip(prior.EFFECTS, np.sum([table.forecast().effects for table in tables], 0), strict=True))
        means = {name: float(guess + totals[name]) / (1 + len(tables)) for name, guess in guesses.items()}
    return means


if __name__ == "__main__":
    for name, mean in fitted_means(read_tables()).items():
        print(f"{name}: {STORED[name]['mean']:.3f} -> {mean:.3f}")
        STORED[name]["mean"] = round(mean, 3)
    lines = (f"  {json.dumps(name)}: {json.dumps(effect)}" for name, effect in STORED.items())
    prior.EFFECTS_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")

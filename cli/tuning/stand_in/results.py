"""Puts a finished search's trials and weights where KerasTuner's own methods look for them."""

import shutil
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from cnntune.client.leaderboard import rank_key
from cnntune.client.search import Search
from cnntune.models.database import Database
from cnntune.models.queries import trial_row
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import open_store
from cnntune.spec.wire import payloads
from cnntune.worker.jobs import checkpoints

WEIGHTS = "weights.npz"


class RankingOracle(keras_tuner.Oracle):
    """An oracle that chooses no points. Its `end_order` holds the trials from best to worst, as cnntune ranks them."""

    def get_best_trials(self, num_trials: int = 1) -> list[Trial]:
        return [self.trials[trial_id] for trial_id in self.end_order[:num_trials]]


def take_over(tuner: keras_tuner.Tuner, search: Search, home: Path, extra_values: dict[str, Any]) -> None:
    """Replaces the tuner's trials by those of the search. `extra_values` go into each trial's hyperparameters."""
    status = search.status(brief=True)
    settings = Settings.load(home=home)
    ranked = sorted(search.trials(), key=lambda each: (*rank_key(status, each), each.loss or 0))
    for earlier in Path(tuner.project_dir).glob("trial_*"):
        shutil.rmtree(earlier)
    oracle = tuner.oracle
    oracle.trials = {}
    database = Database(settings.database)
    store = open_store(settings)
    for found in ranked:
        trial = _keras_tuner_trial(found, oracle, extra_values)
        oracle.trials[trial.trial_id] = trial
        folder = Path(tuner.get_trial_dir(trial.trial_id))
        trial.save(str(folder / "trial.json"))
        with database.read() as session:
            key = trial_row(session, search.id, found.number).weights_key
        if key and found.score is not None:
            # Of several executions, the first one's are kept.
            arrays = {name.removeprefix("fit0."): array for name, array in checkpoints.load(store, key).items()}
            np.savez(folder / WEIGHTS, allow_pickle=False, **arrays)
    database.engine.dispose()
    oracle.end_order = list(oracle.trials)
    oracle.start_order = sorted(oracle.trials, key=int)
    tuner.save()


def _keras_tuner_trial(found: payloads.Trial, oracle: keras_tuner.Oracle, extra_values: dict[str, Any]) -> Trial:
    hp = oracle.get_space()
    hp.values.update(found.params)
    hp.ensure_active_values()
    hp.values.update(found.params | extra_values)
    state = TrialStatus.COMPLETED
    if found.score is None:
        state = TrialStatus.FAILED
    trial = Trial(hp, f"{found.number:02}", state, found.error)
    trial.score = found.score
    trial.best_step = (found.best_epoch or 1) - 1
    trial.metrics.register(oracle.objective.name, oracle.objective.direction)
    for epoch in found.epochs:
        for name, value in epoch.metrics.items():
            trial.metrics.update(name, value, step=epoch.epoch - 1)
    return trial

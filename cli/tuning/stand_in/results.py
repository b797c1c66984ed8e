"""Puts a finished search's trials and weights where KerasTuner's own methods look for them."""

import shutil
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from cnntune.client.search import Search
from cnntune.models.database import Database
from cnntune.models.queries import trial_row
from cnntune.runtime.settings import Settings
from cnntune.runtime.store import open_store
from cnntune.spec.wire import payloads
from cnntune.worker.jobs import checkpoints

WEIGHTS = "weights.npz"


class RankingOracle(keras_tuner.Oracle):
    """It chooses no points. Its `end_order` holds the trials from the best to the worst, as cnntune ranks them."""

    def get_best_trials(self, num_trials: int = 1) -> list[Trial]:
        return [self.trials[trial_id] for trial_id in self.end_order[:num_trials]]


def take_over(tuner: keras_tuner.Tuner, search: Search, home: Path, extra_values: dict[str, Any]) -> None:
    """Replaces the tuner's earlier trials. `extra_values` go into each trial's hyperparameters."""
    status, oracle, settings = search.status(brief=True), tuner.oracle, Settings.load(home=home)
    sign, winner = -1 if status.maximize else 1, status.best and status.best.number
    ranked = sorted(
        search.trials(),
        key=lambda each: (each.number != winner, each.score is None, sign * (each.score or 0), each.loss or 0),
    )
    for earlier in Path(tuner.project_dir).glob("trial_*"):
        shutil.rmtree(earlier)
    oracle.trials, database, store = {}, Database(settings.database), open_store(settings)
    for found in ranked:
        trial = _as_keras_tuners(found, oracle, extra_values)
        oracle.trials[trial.trial_id], folder = trial, Path(tuner.get_trial_dir(trial.trial_id))
        trial.save(str(folder / "trial.json"))
        with database.read() as session:
            key = trial_row(session, search.id, found.number).weights_key
        if key and found.score is not None:
            # Of several executions, the first one's are kept.
            arrays = {name.removeprefix("fit0."): array for name, array in checkpoints.load(store, key).items()}
            np.savez(folder / WEIGHTS, allow_pickle=False, **arrays)
    database.engine.dispose()
    oracle.end_order, oracle.start_order = list(oracle.trials), sorted(oracle.trials, key=int)
    tuner.save()


def _as_keras_tuners(found: payloads.Trial, oracle: keras_tuner.Oracle, extra_values: dict[str, Any]) -> Trial:
    hp = oracle.get_space()
    hp.values.update(found.params)
    hp.ensure_active_values()
    hp.values.update(found.params | extra_values)
    state = TrialStatus.FAILED if found.score is None else TrialStatus.COMPLETED
    trial = Trial(hp, f"{found.number:02}", state, found.error)
    trial.score, trial.best_step = found.score, (found.best_epoch or 1) - 1
    trial.metrics.register(oracle.objective.name, oracle.objective.direction)
    for epoch in found.epochs:
        for name, value in epoch.metrics.items():
            trial.metrics.update(name, value, step=epoch.epoch - 1)
    return trial

"""Writes searches straight into a home, in states that would take long to reach."""

import secrets
from collections import Counter

from cnntune.models import evaluations
from cnntune.models.database import Database
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.runtime.settings import Settings
from cnntune.spec.states import SearchState, StopReason, TrialState
from cnntune.spec.wire.payloads import Best

LONG_AGO = 1.7e9
SPEC = {
    "dataset": "builtin:digits",
    "model": {"layers": []},
    "training": {"optimizer": {"type": "SGD", "learning_rate": {"min": 1e-3, "max": 1e6, "log": True, "name": "rate"}}},
}


def trial(number, score=None, rate=0.01, **columns):
    """Each takes two seconds, after the one before."""
    times = {"started_at": LONG_AGO + 2 * number, "finished_at": LONG_AGO + 2 * number + 2}
    return {
        "number": number,
        "params": {"rate": rate},
        "point_hash": str(number),
        "parameter_count": 650,
        "flops": 1300,
        "max_epochs": 1,
        "until_epoch": 1,
        "note": {},
        "state": TrialState.DIVERGED if score is None else TrialState.COMPLETED,
        "revision": 1,
        "attempts": [{"worker": "w", **times, "clock_start": 2 * number - 2, "clock_end": 2 * number}],
        "curve": [] if score is None else [score],
        "seconds": 2.0,
        "score": score,
        "best_epoch": score and 1,
        **columns,
    }


def evaluation(classes):
    """Each class is right three times, and class 7 is also taken for class 3 five times."""
    reports = [{"name": name, "precision": 1, "recall": 1, "f1": 1, "samples": 3} for name in classes]
    reports[7] |= {"recall": 0.375, "f1": 0.545, "samples": 8}
    mistake = {"sample": 7, "source": "=7/a.png", "label": classes[7], "predicted": classes[3], "confidence": 1}
    return {
        "samples": 3 * len(classes) + 5,
        "score": 0.9,
        "interval": [0.8, 0.95],
        "metrics": {"accuracy": 0.9},
        "confusion_cells": [*([index, index, 3] for index in range(len(classes))), [7, 3, 5]],
        "classes": reports,
        "mistakes": [mistake],
    }


class Seeder:
    """Its searches are in a pool of their own, so no worker touches them."""

    def __init__(self, home, check_report):
        self.database = Database(Settings.load(home=home).database)
        self._report = check_report
        self._made = []

    def search(self, trials=(), test=None, **columns):
        spec = self._report["spec"]
        row = SearchRow(
            **{
                "id": f"c{secrets.token_hex(6)}",
                "name": "seeded",
                "request_hash": "",
                "pool": "seeded",
                "dataset_id": spec["dataset"]["source"].removeprefix("stored:"),
                "objective": "val_accuracy",
                "state": SearchState.COMPLETED,
                "stop_reason": StopReason.MAX_TRIALS,
                "trial_states": dict(Counter(each["state"].value for each in trials)),
                "seconds": 2.0 * len(trials),
                "created_at": LONG_AGO,
                **{key: self._report[key] for key in ("spec", "space", "classes")},
                **columns,
            }
        )
        if scored := [each for each in trials if each["score"] is not None]:
            best = (max if row.maximize else min)(scored, key=lambda each: each["score"])
            row.best = row.exported = Best.model_validate({**best, "epoch": 1})
        with self.database.write() as session:
            session.add(row)
            session.flush()
            session.add_all(TrialRow(search_id=row.id, **each) for each in trials)
            evaluations.keep(session, row, test)
        self._made.append(row.id)
        return row.id

    def close(self):
        with self.database.write() as session:
            for row in filter(None, (session.get(SearchRow, search_id) for search_id in self._made)):
                session.delete(row)
        self.database.close()

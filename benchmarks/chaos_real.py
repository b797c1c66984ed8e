"""The real trainer's searches for `benchmarks.chaos`, and what must be true of them afterwards."""

import math
from collections import Counter
from itertools import count, pairwise

from cnntune.dataset.packed.reader import PackedSet
from cnntune.models import files
from cnntune.spec.sections.search import SearchSpec

VALIDATION_SAMPLES = 359
"""The most by which a near-tie can win is one of them."""
LAYERS = [
    {"type": "Conv2D", "filters": {"values": [8, 16, 24]}, "kernel_size": 3, "activation": "relu"},
    {"type": "BatchNormalization"},
    {"type": "Flatten"},
    {"type": "Dropout", "rate": {"min": 0.0, "max": 0.4}},
]
BACKBONES = ("mobilenet_v3_small", "mobilenet_v3_large")


def specs():
    """Without end. Each search on backbones has a new resolution, so its features are computed under the faults."""

    def spec(name, dataset=None, **search):
        return {
            "name": name,
            "dataset": {"source": "builtin:digits", **(dataset or {})},
            "model": {"layers": LAYERS},
            "training": {"epochs": 6, "batch_size": 32},
            "search": {"max_trials": 3, **search},
        }

    for turn in count():
        backbone = {"name": BACKBONES[turn % 2], "resolution": 64 + turn, "fine_tune": {"values": [0, 1]}}
        pretrained = {"model": {"backbone": backbone}, "training": {"epochs": 2, "mixed_precision": False}}
        yield spec("backbones", algorithm="grid", max_trials=2) | pretrained
        yield spec("folds and a refit", {"folds": 3})
        yield spec("an ensemble", algorithm="grid", ensemble=3)
        yield spec("layers", algorithm="hyperband")


def faults(fleet, search):
    status, trials = search.status(), search.trials()
    if status.state != "completed":
        return [f"the search is {status.state}: {status.error}"]
    checks = {
        f"has {len(trials)} trials of {status.max_trials}": len(trials) == status.max_trials,
        "counts its trials wrongly": status.trial_states == Counter(trial.state for trial in trials),
        f"has trials that are {set(status.trial_states)}": set(status.trial_states) <= {"completed", "stopped"},
        "lost or repeated an epoch": all(
            [epoch.epoch for epoch in trial.epochs] == list(range(1, len(trial.curve) + 1)) for trial in trials
        ),
        "has attempts that overlap or never ended": all(map(_attempts_follow_each_other, trials)),
        "has the wrong winner": max(trial.score or 0 for trial in trials) - status.best.score
        < 1.01 / VALIDATION_SAMPLES,
    }
    for part, (claimed, measured) in _accuracies(fleet, search, status).items():
        checks[f"claims {claimed} on its {part} data, but its model gives {measured}"] = math.isclose(
            claimed, measured, abs_tol=1e-6
        )
    return [f"the search {fault}" for fault, holds in checks.items() if not holds]


def _attempts_follow_each_other(trial):
    ended = all(attempt.finished_at for attempt in trial.attempts)
    return ended and all(first.finished_at <= second.started_at for first, second in pairwise(trial.attempts))


def _accuracies(fleet, search, status):
    """By split: what the search reports, and what the delivered file gives in plain Keras."""
    import keras

    assert status.objective == "val_accuracy"
    model = keras.saving.load_model(search.download_model(fleet.folder / "best.keras"))
    data = PackedSet.open(fleet.store / files.pack_key(fleet.database, status.dataset_id))
    options = SearchSpec.model_validate(status.spec).dataset
    split = data.split(options.validation, options.test, options.seed)
    claims = {"test": (status.test.score, split.test)}
    # Otherwise the delivered model is not the one that was scored on this validation split.
    if not any({**status.spec["dataset"], **status.spec["search"]}.get(key) for key in ("folds", "refit", "ensemble")):
        claims["validation"] = status.best.score, split.validation
    return {
        part: (claimed, float((model.predict(data.gather(rows), verbose=0).argmax(axis=1) == data.y[rows]).mean()))
        for part, (claimed, rows) in claims.items()
    }

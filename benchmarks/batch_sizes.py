"""Looks for batch sizes that are far slower than their neighbours, in each template and backbone.

    python -m benchmarks.batch_sizes [--only NAME ...]

Training runs in a real trainer. Prediction runs the exported file in plain Keras, with `predict_on_batch`.
"""

import argparse
import itertools
import statistics
import tempfile
import timeit
from pathlib import Path

import numpy as np

from cnntune.dataset.importing import import_dataset
from cnntune.runtime.hardware import Share, usable_cores
from cnntune.spec.backbones.catalogue import FOR_PICTURES
from cnntune.spec.defaults.completion import complete_spec
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment, Trained, Workspace
from cnntune.worker.training.trainer import KerasTrainer
from tests.training.trials import Recorder

SIZES = (1, 2, 3, 32)
SIDE = 96
MODELS = {name: {"template": name} for name in ("vgg", "residual", "separable", "1d")}
MODELS |= {name: {"backbone": {"name": name, "resolution": SIDE, "fine_tune": 2}} for name in FOR_PICTURES}


class Clock(Recorder):
    def on_epoch(self, report):
        self.calls.append(report.profile.seconds["compute"])
        self.weights = report.weights() if report.epoch == 3 else None
        return True

    def on_steps(self, *_):
        return True


def assignment(name, engine, size, steps, folder):
    shape, random = (512, 3) if name == "1d" else (SIDE, SIDE, 3), np.random.default_rng(0)
    x, y = random.integers(256, size=(size * steps + 2, *shape), dtype=np.uint8), np.arange(size * steps + 2) % 2
    data = Path(tempfile.mkdtemp(dir=folder))
    np.savez(data / "set.npz", x_train=x[2:], y_train=y[2:], x_val=x[:2], y_val=y[:2])
    info = import_dataset(data / "set.npz", ImportOptions(), data / "packed")
    training = {"epochs": 3, "batch_size": size, **({"engine": engine} if engine != "backbone" else {})}
    spec = parse_spec({"dataset": "data", "model": MODELS[name], "training": training})
    plan = SearchPlan(complete_spec(spec, info, 0), info)
    return Assignment(plan, data / "packed", data.name, plan.space.at(0.5), 0)


def training_times(trainer, name, engine, folder):
    """Seconds for a sample, and the last of the trained models."""
    times = []
    for size in SIZES:
        steps, clock = 2 if size > 8 else 8, Clock()
        trainer.train(work := assignment(name, engine, size, steps, folder), None, clock)
        times.append(min(np.diff(clock.calls)) / steps / size)
    return times, Trained(work, clock.weights)


def prediction_times(trainer, trained, folder):
    import keras

    trainer.export(trained.assignment, trained.weights, folder / "best.keras", evaluate=False)
    model, times = keras.saving.load_model(folder / "best.keras"), []
    for size in SIZES:
        x = np.zeros((size, *model.input_shape[1:]), np.float32)
        model.predict_on_batch(x)
        times.append(statistics.median(timeit.repeat(lambda x=x: model.predict_on_batch(x), number=1, repeat=3)) / size)
    return times


def print_row(name, work, times):
    by_sample = max(max(pair) / min(pair) for pair in itertools.pairwise(times))
    by_batch = max(smaller / larger for smaller, larger in itertools.pairwise(np.multiply(times, SIZES)))
    cells = " | ".join(f"{1000 * each:.1f}" for each in times)
    print(f"| `{name}` | {work} | {cells} | {by_sample:.1f} | {by_batch:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    names = parser.parse_args().only
    print("| Model | Work | ms a sample at 1 | 2 | 3 | 32 | Worst neighbours, a sample | Smaller batch over larger |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        trainer = KerasTrainer(Workspace(Share(usable_cores()), cache=folder, code={}))
        for name in names:
            for engine in ("backbone",) if name in FOR_PICTURES else ("fast", "keras"):
                times, trained = training_times(trainer, name, engine, folder)
                print_row(name, f"training, `{engine}`", times)
            print_row(name, "prediction", prediction_times(trainer, trained, folder))


if __name__ == "__main__":
    main()

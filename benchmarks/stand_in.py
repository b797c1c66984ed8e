"""Races a KerasTuner script against itself, with `cnntune.Tuner` in place of its tuner.

    python -m benchmarks.stand_in FASHION [--script SCRIPT.py] [--samples 3000] [--repeats 3]

The script must load `keras.datasets.fashion_mnist` and divide its pixels by 255. It gets the first training samples of
the IDX files in FASHION, and ends after its search. The time is that of making the tuner and searching. The best model
is then scored on the 10,000 test images. Both have oneDNN on.
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.sections.dataset import ImportOptions

TEST_IMAGES = 10_000


def run_script(script, system, arrays):
    """In a process of its own."""
    import keras
    import keras_tuner

    import cnntune

    x, y, test_x, test_y = np.load(arrays).values()
    keras.datasets.fashion_mnist.load_data = lambda: ((x, y), (test_x, test_y))

    def timed(stock):
        class Timed(cnntune.Tuner if system == "cnntune" else stock):
            def __init__(self, *args, **kwargs):
                self.started = time.monotonic()
                super().__init__(*args, **kwargs)

            def search(self, *args, **kwargs):
                super().search(*args, **kwargs)
                seconds, [model] = time.monotonic() - self.started, self.get_best_models()
                answers = model.predict(test_x.reshape(-1, *model.input_shape[1:]) / 255, verbose=0).argmax(axis=1)
                Path("result.json").write_text(json.dumps([seconds, np.mean(answers == test_y)]))
                sys.exit()

        return Timed

    import kerastuner.tuners

    for name in ("RandomSearch", "Hyperband", "BayesianOptimization"):
        tuner = timed(getattr(keras_tuner, name))
        for module in (keras_tuner, keras_tuner.tuners, kerastuner, kerastuner.tuners):
            setattr(module, name, tuner)
    runpy.run_path(script, run_name="__main__")


def measure(script, system, arrays):
    with tempfile.TemporaryDirectory() as folder:
        code = f"from benchmarks.stand_in import run_script; run_script(*{[str(script), system, str(arrays)]})"
        env = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1", "PYTHONPATH": str(Path(__file__).parent.parent)}
        subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, check=True, stdout=sys.stderr)
        return json.loads(Path(folder, "result.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fashion", type=Path)
    parser.add_argument("--script", type=os.path.abspath, default=Path(__file__).with_name("stand_in_script.py"))
    parser.add_argument("--samples", type=int, default=3000)
    parser.add_argument("--repeats", type=int, default=3)
    options, runs = parser.parse_args(), {"stock": [], "cnntune": []}
    with tempfile.TemporaryDirectory() as folder:
        import_dataset(options.fashion, ImportOptions(), Path(folder, "packed"))
        data, arrays = PackedSet.open(Path(folder, "packed")), Path(folder, "arrays.npz")
        parts = slice(options.samples), slice(-TEST_IMAGES, None)
        np.savez(arrays, *(each[part] for part in parts for each in (data.x[..., 0], data.y)))
        for _ in range(options.repeats):
            for system, own in runs.items():
                own.append(measure(options.script, system, arrays))
    print("| Tuner | Seconds | Test accuracy | Times as fast |\n|---|--:|--:|--:|")
    for system, own in runs.items():
        ratio = statistics.median(theirs[0] / ours[0] for theirs, ours in zip(runs["stock"], own, strict=True))
        seconds, accuracy = np.median(own, axis=0)
        print(f"| {system} | {seconds:.0f} | {accuracy:.3f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()

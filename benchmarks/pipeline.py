"""An epoch through a user's `tf.data` pipeline: in a trial, and under `model.fit`.

    python -m benchmarks.pipeline FLOWERS [--repeats 3]

Both train the same model on the same samples, with validation and all cores. The peer shuffles, maps in parallel,
batches and prefetches. The two take turns in one process, and each run's first epoch is left out.
"""

import argparse
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.hardware import Share, usable_cores
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment, Workspace
from cnntune.worker.training.trainer import KerasTrainer

EPOCHS, BATCH = 3, 32
CODE = """
import keras
import tensorflow as tf
from keras import layers


def augment(x, y):
    x = tf.image.random_flip_left_right(tf.image.random_crop(x, (56, 56, 3)))
    return tf.image.random_brightness(x, 30), y


def prepare(hp, dataset, training):
    if training:
        dataset = dataset.map(augment, tf.data.AUTOTUNE)
    return dataset.map(lambda x, y: (tf.image.resize(x, (48, 48)) / 255, y), tf.data.AUTOTUNE)


def build(hp, num_classes):
    blocks = [each for n in (16, 32) for each in (layers.Conv2D(n, 3, activation="relu"), layers.MaxPool2D())]
    model = keras.Sequential([keras.Input((48, 48, 3)), *blocks, layers.Flatten(), layers.Dense(num_classes)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model
"""


class Ends(list):
    """A monitor that notes when each epoch ends."""

    def on_steps(self, *_):
        return True

    def on_epoch(self, report):
        report.state()
        self.append(time.perf_counter())
        return True


def in_a_trial(trainer, data, engine, run):
    training = {"pipeline": "code.py:prepare", "epochs": EPOCHS, "engine": engine, "mixed_precision": False}
    spec = parse_spec({"dataset": "data", "model": {"hypermodel": "code.py:build"}, "training": training})
    trainer.train(
        Assignment(SearchPlan(spec, data.info), data.folder, f"{engine}-{run}", {}, run), None, ends := Ends()
    )
    return ends


def under_fit(data):
    import keras
    import tensorflow as tf

    exec(CODE, code := {})
    split, ends = data.split(0.2, 0.1, 0), []

    def batches(rows, training):
        samples = tf.data.Dataset.from_tensor_slices((data.x[rows].astype("float32"), data.y[rows]))
        samples = samples.shuffle(len(rows)) if training else samples
        return code["prepare"](None, samples, training).batch(BATCH).prefetch(tf.data.AUTOTUNE)

    timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    given = {"validation_data": batches(split.validation, False), "epochs": EPOCHS, "verbose": 0, "callbacks": [timer]}
    code["build"](None, data.info.outputs).fit(batches(split.train, True), shuffle=False, **given)
    return ends


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        import_dataset(options.photos, ImportOptions(image_size=64), (folder := Path(name)) / "packed")
        (folder / "code.py").write_text(CODE)
        trainer = KerasTrainer(Workspace(Share(usable_cores()), folder, {"code.py": folder / "code.py"}))
        data, seconds = PackedSet.open(folder / "packed"), {"fit": [], "fast": [], "keras": []}
        for run in range(options.repeats):
            for system, own in seconds.items():
                ends = under_fit(data) if system == "fit" else in_a_trial(trainer, data, system, run)
                own.append(statistics.median(later - earlier for earlier, later in pairwise(ends)))
    print("| Engine | Seconds an epoch | Times as fast as `fit` |\n|---|--:|--:|")
    for system, own in seconds.items():
        ratio = statistics.median(theirs / ours for theirs, ours in zip(seconds["fit"], own, strict=True))
        print(f"| `{system}` | {statistics.median(own):.2f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()

"""One search by KerasTuner or Optuna, on the space that a spec describes. It runs until it is killed.

It shares no code with cnntune, and appends each epoch's time and validation accuracy to a log. The system
`winner` prints the test accuracy of that log's best model. `optuna-expert` is one process of several, one a core.
"""

import argparse
import json
import os
import time
from contextlib import nullcontext
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import yaml

TUNERS = {
    "kerastuner-random": "RandomSearch",
    "kerastuner-hyperband": "Hyperband",
    "kerastuner-bayesian": "BayesianOptimization",
}
UNLIMITED = 100_000
STEPS_PER_EXECUTION = 32


class Draws:
    """Reads a spec's values. Subclasses say how their library draws one."""

    def value(self, name, node):
        if not isinstance(node, dict):
            return node
        if "values" in node:
            return self.choice(name, node["values"])
        return self.number(name, node["min"], node["max"], node.get("step"), node.get("log", False))

    def layers(self, prefix, nodes):
        for index, node in enumerate(nodes):
            name = f"{prefix}{index}"
            if "repeat" in node:
                count = self.value(name, {"step": 1, **node["repeat"]})
                for repetition in range(count):
                    counts = range(max(repetition + 1, node["repeat"]["min"]), node["repeat"]["max"] + 1)
                    with self.scope(name, list(counts)):
                        yield from self.layers(f"{name}.{repetition}.", node["layers"])
            elif "one_of" in node:
                branch = self.choice(name, list(node["one_of"]))
                with self.scope(name, [branch]):
                    yield from self.layers(f"{name}.{branch}.", node["one_of"][branch])
            else:
                arguments = {key: self.value(f"{name}.{key}", value) for key, value in node.items()}
                yield getattr(keras.layers, arguments.pop("type"))(**arguments)


class KerasTunerDraws(Draws):
    def __init__(self, hp):
        self.hp, self.choice, self.scope = hp, hp.Choice, hp.conditional_scope

    def number(self, name, low, high, step, log):
        if step is None:
            return self.hp.Float(name, low, high, sampling="log" if log else "linear")
        if isinstance(step, int):
            return self.hp.Int(name, low, high, step)
        # A stepped Float would never give its highest value.
        return self.hp.Choice(name, np.arange(low, high + step / 2, step).round(9).tolist())


class OptunaDraws(Draws):
    def __init__(self, trial):
        self.trial, self.choice = trial, trial.suggest_categorical

    def scope(self, name, values):
        return nullcontext()

    def number(self, name, low, high, step, log):
        suggest = self.trial.suggest_int if isinstance(step, int) else self.trial.suggest_float
        return suggest(name, low, high, step=step, log=log)


class EpochLog(keras.callbacks.Callback):
    """It also saves each model that is the process's best so far."""

    best = 0.0

    def __init__(self, path):
        super().__init__()
        self.path = path

    def on_epoch_end(self, epoch, logs):
        when, score, saved = time.time(), float(logs["val_accuracy"]), None
        if score > EpochLog.best:
            EpochLog.best, saved = score, str(self.path.with_name(f"{os.getpid()}-{when}.keras"))
            self.model.save(saved)
        with self.path.open("a") as file:
            print(json.dumps([when, score, saved]), file=file)


class Job:
    def __init__(self, spec, data, log, is_expert):
        self.spec, self.data, self.log = yaml.safe_load(spec.read_text()), dict(np.load(data)), log
        self.epochs, self.is_expert = self.spec["training"]["epochs"], is_expert

    def build(self, draws):
        model = keras.Sequential(
            [
                keras.Input(self.data["x_train"].shape[1:]),
                keras.layers.Rescaling(1 / 255),
                *draws.layers("layer", self.spec["model"]["layers"]),
                keras.layers.Dense(int(self.data["y_train"].max()) + 1, activation="softmax"),
            ]
        )
        arguments = {key: draws.value(key, value) for key, value in self.spec["training"]["optimizer"].items()}
        optimizer = getattr(keras.optimizers, arguments.pop("type"))(**arguments)
        steps = STEPS_PER_EXECUTION if self.is_expert else 1
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], steps_per_execution=steps)
        self.batch_size(draws)
        return model

    def batch_size(self, draws):
        return draws.value("batch_size", self.spec["training"]["batch_size"])

    def fit(self, draws, model, callbacks, epochs, initial_epoch=0):
        train, validation = ((self.data[f"x_{side}"], self.data[f"y_{side}"]) for side in ("train", "validation"))
        if self.is_expert:
            batches = tf.data.Dataset.from_tensor_slices(train).shuffle(len(train[0])).batch(self.batch_size(draws))
            held_out = tf.data.Dataset.from_tensor_slices(validation).batch(256).cache()
            given = {"x": batches.prefetch(2), "validation_data": held_out, "shuffle": False}
        else:
            sizes = {"batch_size": self.batch_size(draws), "validation_batch_size": 256}
            given = {"x": train[0], "y": train[1], "validation_data": validation, **sizes}
        return model.fit(
            **given,
            epochs=epochs,
            initial_epoch=initial_epoch,
            callbacks=[EpochLog(self.log), *callbacks],
            verbose=0,
        )


def run_kerastuner(job, system, seed):
    import keras_tuner

    class Model(keras_tuner.HyperModel):
        def build(self, hp):
            return job.build(KerasTunerDraws(hp))

        def fit(self, hp, model, callbacks, epochs, initial_epoch=0, **_):
            return job.fit(KerasTunerDraws(hp), model, callbacks, epochs, initial_epoch)

    is_hyperband = TUNERS[system] == "Hyperband"
    budget = (
        {"max_epochs": job.epochs, "hyperband_iterations": UNLIMITED} if is_hyperband else {"max_trials": UNLIMITED}
    )
    # It takes 0 as no seed, and neighbouring seeds give it the same draws.
    tuner = getattr(keras_tuner, TUNERS[system])(
        Model(), objective="val_accuracy", seed=1 + 100_003 * seed, directory=job.log.parent, **budget
    )
    tuner.search(epochs=job.epochs, verbose=0)


def run_optuna(job, system, seed):
    import optuna

    def objective(trial):
        def prune(epoch, logs):
            trial.report(logs["val_accuracy"], epoch + 1)
            if trial.should_prune():
                raise optuna.TrialPruned

        keras.backend.clear_session()
        draws = OptunaDraws(trial)
        history = job.fit(draws, job.build(draws), [keras.callbacks.LambdaCallback(on_epoch_end=prune)], job.epochs)
        return max(history.history["val_accuracy"])

    pruner = optuna.pruners.MedianPruner(n_warmup_steps=job.epochs // 10)
    if system == "optuna-hyperband":
        pruner = optuna.pruners.HyperbandPruner(min_resource=1, max_resource=job.epochs)
    storage = None
    if job.is_expert:
        journal = optuna.storages.journal.JournalFileBackend(str(job.log.with_name("study")))
        storage = optuna.storages.JournalStorage(journal)
    sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=job.is_expert)
    study = optuna.create_study(
        study_name="race", direction="maximize", sampler=sampler, pruner=pruner, storage=storage, load_if_exists=True
    )
    study.optimize(objective)


def winners_test_accuracy(job):
    saved = [(score, file) for _, score, file in map(json.loads, job.log.read_text().splitlines()) if file]
    if not saved:
        return 0.0
    model = keras.saving.load_model(max(saved)[1], compile=False)
    return np.mean(model.predict(job.data["x_test"], 256, verbose=0).argmax(1) == job.data["y_test"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system")
    parser.add_argument("seed", type=int)
    for name in ("spec", "data", "log"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    job = Job(arguments.spec, arguments.data, arguments.log, is_expert=arguments.system == "optuna-expert")
    if job.is_expert:
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    keras.utils.set_random_seed(arguments.seed)
    if arguments.system == "winner":
        print(winners_test_accuracy(job))
    else:
        (run_kerastuner if arguments.system in TUNERS else run_optuna)(job, arguments.system, arguments.seed)


if __name__ == "__main__":
    main()

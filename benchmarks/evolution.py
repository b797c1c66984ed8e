"""Training by evolution against `pygad.kerasga`: the time for a generation, and the fitness after equal generations.

    python benchmarks/evolution.py [DATA] [--generations 50] [--repeats 7]

Both sides evolve 100 networks of about 500 weights for accuracy on the same 1,600 or so training rows. cnntune runs
through a real worker, and its time includes validation, checkpoints and the database.
"""

import argparse
import itertools
import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from cnntune import Client
from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.sections.dataset import ImportOptions

POPULATION, WEIGHTS, ROWS = 100, 500, 1600


def load(source):
    """The rows that both sides get, and the share of them that is left for validation."""
    with tempfile.TemporaryDirectory() as folder:
        import_dataset(source, ImportOptions(), Path(folder) / "packed")
        data = PackedSet.open(Path(folder) / "packed")
        rows = np.random.default_rng(0).permutation(data.info.samples)[: ROWS + ROWS // 8]
        scaling = data.info.scaling
        x = (data.gather(rows) * np.float32(scaling.scale) + np.float32(scaling.offset)).reshape(len(rows), -1)
        return x.astype(np.float32), data.y[rows], max(1 - ROWS / len(rows), 0.05)


def training_rows(x, y, validation):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "rows.npz", x=x, y=y)
        import_dataset(Path(folder) / "rows.npz", ImportOptions(), Path(folder) / "packed")
        data = PackedSet.open(Path(folder) / "packed")
        train = data.split(validation, 0, 0).train
        return data.gather(train).astype(np.float32), data.y[train]


def run_cnntune(client, validation, units, generations, seed):
    search = client.submit(
        {
            "dataset": {"source": "stored:rows", "validation": validation, "test": 0, "scale": "none"},
            "model": {"layers": [{"type": "Dense", "units": units, "activation": "relu"}]},
            "training": {"method": "genetic", "epochs": generations, "genetic": {"population": POPULATION}},
            "search": {"algorithm": "random", "max_trials": 1, "seed": seed},
        }
    )
    search.wait()
    epochs = search.trials()[0].epochs
    seconds = (epochs[-1].finished_at - epochs[0].finished_at).total_seconds() / (len(epochs) - 1)
    return seconds, epochs[-1].metrics["accuracy"]


def run_pygad(x, y, units, generations, seed, **predict_options):
    import keras
    import pygad
    import pygad.kerasga

    keras.utils.set_random_seed(seed)
    layers = [keras.layers.Dense(units, activation="relu"), keras.layers.Dense(int(y.max()) + 1, activation="softmax")]
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    ends = []

    def fitness(_, solution, __):
        return float(np.mean(pygad.kerasga.predict(model, solution, x, **predict_options).argmax(axis=1) == y))

    algorithm = pygad.GA(
        # It also rates its first population, which is cnntune's first generation.
        num_generations=generations - 1,
        num_parents_mating=POPULATION // 10,
        initial_population=pygad.kerasga.KerasGA(model, POPULATION).population_weights,
        fitness_func=fitness,
        crossover_type="uniform",
        mutation_percent_genes=5,
        on_parents=lambda *_: None if ends else ends.append(time.perf_counter()),
        on_generation=lambda _: ends.append(time.perf_counter()),
        random_seed=seed,
        suppress_warnings=True,
    )
    algorithm.run()
    return statistics.mean(b - a for a, b in itertools.pairwise(ends)), max(algorithm.last_generation_fitness)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", default="builtin:digits", help="a classification data set of small samples")
    parser.add_argument("--generations", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()

    x, y, validation = load(arguments.data)
    train = training_rows(x, y, validation)
    classes = int(y.max()) + 1
    units = max(math.ceil((WEIGHTS - classes) / (x.shape[1] + 1 + classes)), 2)
    ours, direct = [], []
    with Client.local(workers=1, progress=False) as client:
        client.upload_dataset((x, y), name="rows")
        for seed in range(1, arguments.repeats + 1):
            ours.append(run_cnntune(client, validation, units, arguments.generations, seed))
            direct.append(run_pygad(*train, units, arguments.generations, seed))
    # One generation, once: it takes seconds.
    batched = [run_pygad(*train, units, 2, 1, batch_size=len(x))] * arguments.repeats

    weights = units * (x.shape[1] + 1 + classes) + classes
    print(f"{POPULATION} individuals, {weights} weights, {len(train[0])} rows; medians of {arguments.repeats} runs\n")
    print(f"| | A generation | Against cnntune | Training accuracy after {arguments.generations} generations |")
    print("|---|---|---|---|")
    rows = {
        "cnntune": ours,
        "`pygad.kerasga`": direct,
        "`pygad.kerasga` with `batch_size` (`model.predict`; one run)": batched,
    }
    for name, runs in rows.items():
        seconds = statistics.median(run[0] for run in runs)
        ratio = statistics.median(run[0] / our[0] for run, our in zip(runs, ours, strict=True))
        accuracy = "not run" if runs is batched else f"{statistics.median(run[1] for run in runs):.3f}"
        print(f"| {name} | {seconds * 1000:,.1f} ms | {ratio:.0f}x | {accuracy} |")


if __name__ == "__main__":
    main()

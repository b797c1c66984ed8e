"""Races `cnntune run` against stock KerasTuner and Optuna: same space, data, split, recipe and cores.

    python -m benchmarks.race RESULTS.jsonl --fashion FOLDER --flowers FOLDER [--plot race.png]

Each run is a fresh process, timed from its start, and is appended to the results file. Runs already there are
skipped. With no data folder, it only reports on that file.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import yaml

from benchmarks.race_report import OURS, WITH_ONEDNN, best_peer, draw_plot, print_table, races
from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.sections.dataset import ImportOptions

HERE = Path(__file__).parent
SETS = {"fashion": ImportOptions(), "flowers": ImportOptions(image_size=(32, 32))}
SYSTEMS = [OURS, "kerastuner-random", "kerastuner-hyperband", "kerastuner-bayesian", "optuna-median"]
START_UP_SECONDS = 5
"""`--minutes` does not count start-up and the race does, so this much is taken off cnntune's budget."""


class Track:
    """One data set, as an array file for cnntune, and already split as cnntune will split it for the peers."""

    def __init__(self, name, source, samples, folder):
        self.name, self.spec = name, HERE / f"race_{name}.yaml"
        self.data, self.split_data = folder / f"{name}.npz", folder / f"{name}-split.npz"
        import_dataset(source, SETS[name], folder / f"{name}-whole")
        whole = PackedSet.open(folder / f"{name}-whole")
        chosen = np.sort(np.random.default_rng(0).permutation(len(whole.y))[:samples])
        self.samples = len(chosen)
        np.savez(self.data, x=whole.x[chosen], y=whole.y[chosen])
        import_dataset(self.data, ImportOptions(), folder / name)
        packed, shares = PackedSet.open(folder / name), yaml.safe_load(self.spec.read_text())["dataset"]
        train, validation, _ = packed.split(shares["validation"], shares["test"], seed=0)
        x, y = packed.x, packed.y
        np.savez(self.split_data, x=x[train], y=y[train], x_validation=x[validation], y_validation=y[validation])


def run_ours(track, seed, seconds, folder):
    spec = yaml.safe_load(track.spec.read_text()) | {"search": {"seed": seed}}
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    minutes = max(seconds - START_UP_SECONDS, 1) / 60
    command = [Path(sys.executable).with_name("cnntune"), "run", folder / "spec.yaml", "--dataset", track.data]
    command += ["--minutes", str(minutes), "--home", folder / "home", "--out", folder / "out"]
    started = time.time()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"cnntune failed:\n{result.stderr[-3000:]}")
    trials = json.loads((folder / "out" / "search.json").read_text())["trials"]
    return [
        (datetime.fromisoformat(epoch["finished_at"]).timestamp() - started, epoch["metrics"]["val_accuracy"])
        for trial in trials
        if trial["score"] is not None
        for epoch in trial["epochs"]
    ], None


def run_peer(system, track, seed, seconds, folder):
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    environment.pop("TF_ENABLE_ONEDNN_OPTS", None)
    if system.endswith(WITH_ONEDNN):
        environment["TF_ENABLE_ONEDNN_OPTS"] = "1"
    log, output = folder / "epochs.jsonl", folder / "output.txt"
    log.touch()
    command = [sys.executable, "-P", HERE / "race_peers.py", system.removesuffix(WITH_ONEDNN), str(seed)]
    command += [track.spec, track.split_data, log]
    started = time.time()
    with output.open("w") as file, suppress(subprocess.TimeoutExpired):
        subprocess.run(command, env=environment, stdout=file, stderr=file, timeout=seconds, check=False)
        sys.exit(f"{system} ended before its time:\n{output.read_text()[-3000:]}")
    epochs = [(when - started, score) for when, score in map(json.loads, log.read_text().splitlines())]
    return epochs, "oneDNN custom operations are on" in output.read_text()


def read_runs(path):
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def run_once(results, system, track, seed, seconds):
    key = {"set": track.name, "samples": track.samples, "seconds": seconds, "system": system, "seed": seed}
    if any(key.items() <= run.items() for run in read_runs(results)):
        return
    with tempfile.TemporaryDirectory() as folder:
        arguments = track, seed, seconds, Path(folder)
        epochs, onednn = run_ours(*arguments) if system == OURS else run_peer(system, *arguments)
    epochs = sorted((round(when, 3), score) for when, score in epochs if when <= seconds)
    with results.open("a") as file:
        print(json.dumps({"version": 1, **key, "onednn": onednn, "epochs": epochs}), file=file)
    best = max((score for _, score in epochs), default=0)
    print(f"{track.name}, seed {seed}, {system}: {best:.4f} after {len(epochs)} epochs", file=sys.stderr)


def race(track, arguments):
    systems, seconds = arguments.systems, arguments.seconds
    for seed in range(arguments.seeds):
        turn = seed % len(systems)
        for system in systems[turn:] + systems[:turn]:
            run_once(arguments.results, system, track, seed, seconds)
    here = {"set": track.name, "samples": track.samples, "seconds": seconds}
    runs = read_runs(arguments.results)
    stock = [run for run in runs if here.items() <= run.items() and run["system"] != OURS and not run["onednn"]]
    for curves in races(stock).values():
        for seed in range(arguments.seeds):
            run_once(arguments.results, best_peer(curves).removesuffix(WITH_ONEDNN) + WITH_ONEDNN, track, seed, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--fashion", type=Path, help="Fashion-MNIST's folder")
    parser.add_argument("--flowers", type=Path, help="a folder of photos, with one subfolder for each class")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--systems", nargs="+", choices=[*SYSTEMS, "optuna-hyperband"], default=SYSTEMS)
    parser.add_argument("--samples", type=int, default=6_000, help="the most images to take from a set")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--plot", type=Path, help="the PNG file to draw")
    arguments = parser.parse_args()
    for name in arguments.sets:
        if source := getattr(arguments, name):
            with tempfile.TemporaryDirectory() as folder:
                race(Track(name, source, arguments.samples, Path(folder)), arguments)
    runs = read_runs(arguments.results)
    if not runs:
        parser.error(f"{arguments.results} holds no runs: give --fashion or --flowers")
    print_table(runs)
    if arguments.plot:
        draw_plot(runs, arguments.plot)


if __name__ == "__main__":
    main()

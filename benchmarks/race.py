"""Races `cnntune run` against KerasTuner and Optuna, stock and tuned: same space, data, split, recipe and cores.

    python -m benchmarks.race RESULTS.jsonl --fashion FOLDER --flowers FOLDER [--plot race.png]

Each run is a fresh process, timed from its start, and is appended to the results file. Runs already there are
skipped. With no data folder, it only reports on that file.

It takes about half an hour, since cnntune gets less time than the peers, and each set has only the peers that have led
on it. `--systems` names others, and `--our-share 1` gives cnntune the same time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import yaml

from benchmarks.race_report import EXPERT, OURS, draw_plot, print_table
from benchmarks.results import add_run, has_run, read_runs
from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.hardware import usable_cores
from cnntune.spec.sections.dataset import ImportOptions

HERE = Path(__file__).parent
SETS = {
    "fashion-6000": ("fashion", 6_000, ImportOptions()),
    "fashion": ("fashion", None, ImportOptions()),
    "flowers": ("flowers", None, ImportOptions(image_size=(32, 32))),
}
"""Each one's source, the most images to take from it, and how they are read."""
LEADING_PEERS = {
    "fashion-6000": ["kerastuner-random"],
    "fashion": ["kerastuner-hyperband"],
    "flowers": ["kerastuner-hyperband", EXPERT],
}
"""The stock peer that ended highest when `RACED` all ran for 120 s, and the expert where it ended higher still."""
RACED = [OURS, EXPERT, "kerastuner-random", "kerastuner-hyperband"]
OTHERS = ["kerastuner-bayesian", "optuna-median", "optuna-hyperband"]
"""In so short a race the first two hardly get past their random opening trials. The last did worse in the replay."""
START_UP_SECONDS = 5
"""`--minutes` does not count start-up and the race does, so this much is taken off cnntune's budget."""


class Track:
    """One data set, as an array file for cnntune, and already split as cnntune will split it for the peers."""

    def __init__(self, name, source, folder):
        kind, samples, options = SETS[name]
        self.name, self.spec = name, HERE / f"race_{kind}.yaml"
        self.data, self.split_data = folder / f"{name}.npz", folder / f"{name}-split.npz"
        import_dataset(source, options, folder / f"{name}-whole")
        whole = PackedSet.open(folder / f"{name}-whole")
        chosen = np.sort(np.random.default_rng(0).permutation(len(whole.y))[:samples])
        self.samples = len(chosen)
        np.savez(self.data, x=whole.x[chosen], y=whole.y[chosen])
        import_dataset(self.data, ImportOptions(), folder / name)
        packed, shares = PackedSet.open(folder / name), yaml.safe_load(self.spec.read_text())["dataset"]
        sides = packed.split(shares["validation"], shares["test"], seed=0)._asdict()
        arrays = {f"{part}_{side}": getattr(packed, part)[rows] for side, rows in sides.items() for part in "xy"}
        np.savez(self.split_data, **arrays)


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
    search = json.loads((folder / "out" / "search.json").read_text())
    return [
        (datetime.fromisoformat(epoch["finished_at"]).timestamp() - started, epoch["metrics"]["val_accuracy"])
        for trial in search["trials"]
        if trial["score"] is not None
        for epoch in trial["epochs"]
    ], search["test"]["score"]


def run_peer(system, track, seed, seconds, folder):
    """Every peer gets oneDNN, which stock TensorFlow leaves off on some CPUs."""
    environment, log, output = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}, folder / "epochs.jsonl", folder / "output"
    log.touch()
    script, count = [sys.executable, "-P", HERE / "race_peers.py"], usable_cores() if system == EXPERT else 1
    started = time.time()
    with output.open("w") as file:
        commands = ([*script, system, str(seed * count + k), track.spec, track.split_data, log] for k in range(count))
        processes = [subprocess.Popen(command, env=environment, stdout=file, stderr=file) for command in commands]
    try:
        while (left := started + seconds - time.time()) > 0:
            time.sleep(min(left, 1))
            if any(process.poll() is not None for process in processes):
                sys.exit(f"{system} ended before its time:\n{output.read_text()[-3000:]}")
    finally:
        for process in processes:
            process.kill()
            process.wait()
    scoring = [*script, "winner", "0", track.spec, track.split_data, log]
    test = float(subprocess.run(scoring, capture_output=True, check=True).stdout.split()[-1])
    return [(when - started, score) for when, score, _ in read_runs(log)], test


def run_once(results, system, track, seed, seconds, share):
    """Gives the system that `share` of the race's `seconds`."""
    key = {"set": track.name, "samples": track.samples, "seconds": seconds, "system": system, "seed": seed}
    given = key["given"] = share * seconds
    if has_run(results, key):
        return
    with tempfile.TemporaryDirectory() as folder:
        arguments = track, seed, given, Path(folder)
        epochs, test = run_ours(*arguments) if system == OURS else run_peer(system, *arguments)
    epochs = sorted((round(when, 3), score) for when, score in epochs if when <= given)
    add_run(results, {"version": 3, **key, "test": test, "epochs": epochs})
    best = max((score for _, score in epochs), default=0)
    print(f"{track.name}, seed {seed}, {system}: {best:.4f} after {len(epochs)} epochs", file=sys.stderr)


def race(track, arguments):
    systems = arguments.systems or [OURS, *LEADING_PEERS[track.name]]
    for seed in range(arguments.seeds):
        turn = seed % len(systems)
        for system in systems[turn:] + systems[:turn]:
            share = arguments.our_share if system == OURS else 1
            run_once(arguments.results, system, track, seed, arguments.seconds, share)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--fashion", type=Path, help="Fashion-MNIST's folder")
    parser.add_argument("--flowers", type=Path, help="a folder of photos, with one subfolder for each class")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--systems", nargs="+", choices=RACED + OTHERS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--our-share", type=float, default=0.4, help="the part of those seconds that cnntune gets")
    parser.add_argument("--plot", type=Path, help="the PNG file to draw")
    arguments = parser.parse_args()
    for name in arguments.sets:
        if source := getattr(arguments, SETS[name][0]):
            with tempfile.TemporaryDirectory() as folder:
                race(Track(name, source, Path(folder)), arguments)
    runs = read_runs(arguments.results)
    if not runs:
        parser.error(f"{arguments.results} holds no runs: give --fashion or --flowers")
    print_table(runs)
    if arguments.plot:
        draw_plot(runs, arguments.plot)


if __name__ == "__main__":
    main()

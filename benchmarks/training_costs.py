"""What the service adds to training, through the real worker.

python -m benchmarks.training_costs PHOTO_CLASS_FOLDERS
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.training import read_photos, two_blocks
from cnntune import Client

SAMPLES, STEPS_PER_EPOCH = 4000, 100
LONG_STEPS, SHORT_TRIALS, MIXED_TRIALS = 20_000, 200, 12
SMALL = two_blocks((8, 16), 32)


def spec(data, model, epochs, trials=1):
    return {
        "dataset": {"source": str(data), "test": 0},
        "model": model,
        "training": {"epochs": epochs},
        "search": {"algorithm": "random", "max_trials": trials, "seed": 1},
    }


def finish(client, document):
    search = client.submit(document)
    search.wait()
    return sorted(search.trials(), key=lambda trial: trial.number)


def row(figure, value):
    print(f"| {figure} | {value} |", flush=True)


def until(condition):
    while not condition():
        time.sleep(0.02)


def long_trial(client, data):
    (trial,) = finish(client, spec(data, SMALL, LONG_STEPS // STEPS_PER_EPOCH))
    seconds, epochs = trial.profile.seconds, [epoch.seconds for epoch in trial.epochs]
    reporting, training = seconds["callbacks"] + seconds["checkpoints"], sum(epochs)
    row("Callbacks and checkpoint copies, as a share of training time", f"{reporting / training:.2%}")
    row(
        f"Step time in the last tenth of {LONG_STEPS:,} steps, over the first, each at its fastest",
        f"{min(epochs[-20:]) / min(epochs[:20]):.3f}",
    )


def cancel_latency(client, data):
    latencies = []
    for _ in range(3):
        search = client.submit(spec(data, two_blocks((128, 128), 64), 1000))
        until(lambda search=search: any(trial.progress for trial in search.trials()))
        start = time.perf_counter()
        search.cancel()
        until(lambda: all(worker.state == "idle" for worker in client.workers()))
        latencies.append(time.perf_counter() - start)
    row("From a cancel to an idle worker, the longest of 3", f"{max(latencies):.2f} s")


def short_trials(client, data):
    widths = {"min": 4, "max": 16, "step": 1}
    trials = finish(client, spec(data, two_blocks((widths, widths), widths), 1, trials=SHORT_TRIALS))
    waits, builds = [], []
    for previous, trial in itertools.pairwise(trials):
        gap = (trial.epochs[0].finished_at - previous.epochs[-1].finished_at).total_seconds()
        builds.append(trial.profile.seconds["tracing"])
        waits.append(gap - trial.epochs[0].seconds - builds[-1])
    row("Service time from one trial's end to the next one's build", f"{median(waits) * 1000:.0f} ms")
    row("From one trial's end to a new model's first step", f"{median(np.add(waits, builds)) * 1000:.0f} ms")
    peaks = [part.max() for part in np.array_split([trial.profile.peak_memory_bytes for trial in trials], 4)]
    row(
        f"Peak memory in each quarter of {SHORT_TRIALS} trials",
        ", ".join(f"{peak / 2**20:.0f}" for peak in peaks) + " MB",
    )


def cold_start(folder, data):
    (folder / "spec.json").write_text(json.dumps(spec(data, SMALL, 1)))
    pairs = []
    for repeat in range(2):
        start = time.time()
        bare = [sys.executable, "-c", "import tensorflow, time; print(time.time())"]
        imported = float(subprocess.run(bare, check=True, capture_output=True).stdout) - start
        start = time.time()
        command = [Path(sys.executable).with_name("cnntune"), "run", folder / "spec.json", "--out", folder / "out"]
        subprocess.run([*command, "--home", folder / f"cold-{repeat}"], check=True, capture_output=True)
        epoch = json.loads((folder / "out" / "search.json").read_text())["trials"][0]["epochs"][0]
        pairs.append((datetime.fromisoformat(epoch["finished_at"]).timestamp() - epoch["seconds"] - start, imported))
    ours, theirs = np.min(pairs, axis=0)
    row("`cnntune run` to its first step, and `import tensorflow`", f"{ours:.1f} s and {theirs:.1f} s")


def search_seconds(client, data):
    widths = {"min": 8, "max": 48, "step": 8}
    until(lambda: client.workers() and all(worker.state == "idle" for worker in client.workers()))
    trials = finish(client, spec(data, two_blocks((widths, widths), 64), 2, trials=MIXED_TRIALS))
    start = min(trial.attempts[0].started_at for trial in trials)
    return (max(trial.epochs[-1].finished_at for trial in trials) - start).total_seconds()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="class folders of JPEG or PNG files")
    x, y = read_photos(parser.parse_args().photos, 28, 1, SAMPLES)
    cores = len(os.sched_getaffinity(0))
    print("| Figure | Measured |\n|---|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data, few = folder / "photos.npz", folder / "few.npz"
        np.savez(data, x=x, y=y)
        np.savez(few, x=x[:200], y=y[:200])
        with Client.local(home=folder / "wide", workers=1, progress=False) as client:
            wide = search_seconds(client, data)
            long_trial(client, data)
            cancel_latency(client, data)
            short_trials(client, few)
        with Client.local(home=folder / "narrow", workers=cores, progress=False) as client:
            until(lambda: len(client.workers()) == cores)
            narrow = search_seconds(client, data)
        row(
            f"{MIXED_TRIALS} trials on one worker of {cores} cores, and on {cores} of one",
            f"{wide:.1f} s and {narrow:.1f} s",
        )
        cold_start(folder, few)


if __name__ == "__main__":
    main()

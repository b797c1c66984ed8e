"""Training speed through the real worker, against `model.fit` and a tuned PyTorch loop.

python benchmarks/training.py PHOTO_CLASS_FOLDERS [--torch-python PATH]

Each figure counts training alone, without validation. The peers are warmed up first; cnntune's figure includes its
first step and its progress reports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from PIL import Image

from cnntune import Client

VALIDATION = 0.2


class Case(NamedTuple):
    side: int
    channels: int
    filters: tuple[int, int]
    units: int
    samples: int
    epochs: int

    def __str__(self):
        first, second = self.filters
        return f"{self.side}x{self.side}x{self.channels}, filters {first} and {second}, {self.units} units"


CASES = (
    Case(28, 1, (8, 16), 32, samples=9_600, epochs=5),
    Case(28, 1, (64, 64), 160, samples=3_200, epochs=3),
    Case(200, 3, (64, 64), 160, samples=160, epochs=3),
)


def two_blocks(filters, units):
    convolutions = ({"type": "Conv2D", "filters": count, "kernel_size": 3, "activation": "relu"} for count in filters)
    blocks = [layer for convolution in convolutions for layer in (convolution, {"type": "MaxPooling2D"})]
    return {"layers": [*blocks, {"type": "Flatten"}, {"type": "Dense", "units": units, "activation": "relu"}]}


def read_photos(folder, side, channels, count):
    """Where there are too few photos, they are used again, moved sideways."""
    paths = sorted(path for path in folder.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))[:count]]
    images = []
    for path in paths:
        with Image.open(path) as image:
            image.draft("RGB", (side, side))
            images.append(np.atleast_3d(image.convert("RGB" if channels == 3 else "L").resize((side, side))))
    x = np.stack([np.roll(images[index % len(paths)], index // len(paths), 1) for index in range(count)])
    return x, np.resize(np.unique([path.parent.name for path in paths], return_inverse=True)[1], count)


def start_peer(stack, python, kind, **variables):
    command = [python, Path(__file__).with_name("training_peers.py"), kind]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, env=os.environ | variables, text=True, **pipes))

    def speed(case, data):
        request = {"data": str(data), "filters": case.filters, "units": case.units}
        print(json.dumps(request), file=process.stdin, flush=True)
        return float(process.stdout.readline() or sys.exit(f"The {kind} peer failed under {python}."))

    return speed


def run_trial(client, case, data, mixed_precision):
    spec = {
        "dataset": {"source": str(data), "validation": VALIDATION, "test": 0},
        "model": two_blocks(case.filters, case.units),
        "training": {"epochs": case.epochs, "batch_size": 32, "mixed_precision": mixed_precision},
        "search": {"algorithm": "random", "max_trials": 1},
    }
    search = client.submit(spec)
    search.wait()
    (trial,) = search.trials()
    return trial


def samples_per_second(profile):
    stepping = profile.seconds["compute"] + profile.seconds["input_wait"]
    return profile.samples_per_second * stepping / (stepping + profile.seconds["callbacks"])


def print_rows(client, peers, case, data, repeats, peak):
    rounds = []
    for _ in range(repeats):
        trials = {"float32": run_trial(client, case, data, False), "auto": run_trial(client, case, data, "auto")}
        rounds.append((trials, [speed(case, data) for speed in peers.values()]))
    for setting, trial in rounds[0][0].items():
        if setting == "auto" and not trial.profile.mixed_precision:
            continue
        ours = [samples_per_second(trials[setting].profile) for trials, _ in rounds]
        ratios = np.median([speed / np.array(theirs) for speed, (_, theirs) in zip(ours, rounds, strict=True)], axis=0)
        # The backward pass does twice the work of the forward one, but needs no gradient for the input.
        first_layer = 2 * 9 * case.channels * case.filters[0] * (case.side - 2) ** 2
        gflops = (3 * trial.flops - first_layer) * median(ours) / 1e9
        cells = [case, "bfloat16" if setting == "auto" else setting, f"{median(ours):,.0f}"]
        cells += [*(f"{ratio:.2f}x" for ratio in ratios), f"{gflops:.0f} of {peak:.0f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="class folders of JPEG or PNG files")
    parser.add_argument("--torch-python", help="an interpreter that has PyTorch and NumPy")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cases", type=int, nargs="+", choices=range(len(CASES)), default=range(len(CASES)))
    arguments = parser.parse_args()
    share = json.dumps({"threads": os.cpu_count()})
    command = [sys.executable, "-m", "cnntune.worker.training.probe", share, tempfile.gettempdir()]
    probe = subprocess.run(command, capture_output=True, check=True)
    machine = json.loads(probe.stdout)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peers = {
            "`fit`, oneDNN off": start_peer(stack, sys.executable, "keras", TF_ENABLE_ONEDNN_OPTS="0"),
            "`fit`, oneDNN on": start_peer(stack, sys.executable, "keras", TF_ENABLE_ONEDNN_OPTS="1"),
        }
        if arguments.torch_python:
            peers["PyTorch"] = start_peer(stack, arguments.torch_python, "torch")
        client = stack.enter_context(Client.local(home=folder / "home", workers=1, progress=False))
        print(f"{machine['device']}. The peers and the matrix-multiply peak use float32.\n")
        against = " | ".join(f"Against {name}" for name in peers)
        print(f"| Case | Precision | Samples a second | {against} | GFLOP/s |\n|---|---|{'--:|' * (len(peers) + 2)}")
        for case in (CASES[index] for index in arguments.cases):
            x, y = read_photos(arguments.photos, case.side, case.channels, case.samples)
            np.savez(folder / f"{case.samples}.npz", x=x, y=y)
            print_rows(client, peers, case, folder / f"{case.samples}.npz", arguments.repeats, machine["matmul_gflops"])


if __name__ == "__main__":
    main()

"""Training speed through the real worker, against `model.fit` and a tuned PyTorch loop.

python -m benchmarks.training PHOTO_CLASS_FOLDERS [--torch-python PATH]

An epoch includes its validation and, for cnntune, its checkpoint and its row in the database. Each side's first epoch
is left out. The PyTorch peer needs timm too. The peak is NumPy's best rate on a large product of float32 matrices, on
all cores. A row's share of it counts the FLOPs of the products with weights that training and validation need.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from PIL import Image

from cnntune import Client
from cnntune.spec.backbones.block_range import size_after
from cnntune.spec.backbones.sections import ChosenBackbone

VALIDATION = 0.2
CACHED = "PyTorch on cached maps"


class Case(NamedTuple):
    side: int
    channels: int
    model: dict
    samples: int
    epochs: int
    engine: str = "auto"


def convolution(filters, kind="Conv2D", size=3, **more):
    return {"type": kind, **({"filters": filters} if filters else {}), "kernel_size": size, **more}


def two_blocks(filters, units, second=None):
    """`second` takes the place of the second convolution."""
    first, plain = ([convolution(count, activation="relu")] for count in filters)
    pool, dense = {"type": "MaxPooling2D"}, {"type": "Dense", "units": units, "activation": "relu"}
    return {"layers": [*first, pool, *(second or plain), pool, {"type": "Flatten"}, dense]}


NORM, RELU = {"type": "BatchNormalization"}, {"type": "ReLU"}
SAME = convolution(32, padding="same")
BLOCKS = {
    "depthwise": [convolution(0, "DepthwiseConv2D"), NORM, RELU, convolution(64, size=1), NORM, RELU],
    "separable": [convolution(64, "SeparableConv2D"), NORM, RELU],
    "residual": [{"residual": [SAME, NORM, RELU, SAME, NORM]}, RELU],
}
MOBILENET = {"name": "mobilenet_v3_large", "resolution": 160}
SLOW_IN_ONEDNN = [convolution(0, "DepthwiseConv2D", 5, padding="same"), convolution(32, size=5, padding="same"), RELU]
CASES = {
    "small": Case(28, 1, two_blocks((8, 16), 32), samples=9_600, epochs=4),
    "medium": Case(28, 1, two_blocks((64, 64), 160), samples=3_200, epochs=3),
    "large": Case(200, 3, two_blocks((64, 64), 160), samples=120, epochs=2),
    **{name: Case(32, 3, two_blocks((32, 32), 64, block), samples=2_400, epochs=3) for name, block in BLOCKS.items()},
    "backbone": Case(160, 3, {"backbone": MOBILENET | {"fine_tune": 3, "batch_norm": "frozen"}}, samples=240, epochs=3),
    "live": Case(160, 3, {"backbone": MOBILENET | {"fine_tune": 6, "batch_norm": "live"}}, samples=160, epochs=3),
    "keras": Case(10, 3, two_blocks((32, 32), 64, SLOW_IN_ONEDNN), samples=2_400, epochs=3, engine="keras"),
}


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

    def seconds(case, data, cached=False):
        request = {"data": str(data), "model": case.model, "validation": VALIDATION, "cached": cached}
        print(json.dumps(request), file=process.stdin, flush=True)
        return float(process.stdout.readline() or sys.exit(f"The {kind} peer failed under {python}."))

    return seconds


def run_trial(client, case, data):
    spec = {
        "dataset": {"source": str(data), "validation": VALIDATION, "test": 0},
        "model": case.model,
        "training": {"epochs": case.epochs, "batch_size": 32}
        | ({} if case.engine == "auto" else {"engine": case.engine}),
        "search": {"algorithm": "random", "max_trials": 1},
    }
    (trial,) = client.submit(spec).wait().trials()
    seconds = (trial.epochs[-1].finished_at - trial.epochs[0].finished_at).total_seconds() / (case.epochs - 1)
    return seconds, trial


def peak_flops(side=2048, repeats=20):
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    timings = []
    for _ in range(repeats):
        start = time.perf_counter()
        matrix @ matrix
        timings.append(time.perf_counter() - start)
    return 2 * side**3 / min(timings)


def epoch_flops(case, trial):
    """A step takes each product three times: forwards, and for two gradients. The first layer needs only one."""
    if backbone := case.model.get("backbone"):
        tuned = ChosenBackbone(**backbone).tuned
        first = tuned.operations[0]
        forward, of_first = tuned.size.flops, size_after(getattr(first, "body", [first])[0], tuned.input_shape).flops
    else:
        filters = case.model["layers"][0]["filters"]
        forward, of_first = trial.flops, 2 * 3**2 * case.channels * filters * (case.side - 2) ** 2
    return case.samples * ((1 - VALIDATION) * (3 * forward - of_first) + VALIDATION * forward)


def print_row(client, peers, name, data, repeats, peak):
    case, ours, ratios = CASES[name], [], {title: [] for title in peers}
    for _ in range(repeats):
        seconds, trial = run_trial(client, case, data)
        ours.append(seconds)
        for title, peer in peers.items():
            if title != CACHED or "backbone" in case.model:
                ratios[title].append(peer(case, data) / seconds)
    cells = [
        name,
        f"{case.side}x{case.side}x{case.channels}",
        "bfloat16" if trial.profile.mixed_precision else "float32",
        f"{case.samples * (1 - VALIDATION) / median(ours):,.0f}",
        f"{epoch_flops(case, trial) / median(ours) / peak:.0%}",
        *(f"{median(each):.2f}x" if each else "" for each in ratios.values()),
    ]
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="class folders of JPEG or PNG files")
    parser.add_argument("--torch-python", help="an interpreter that has PyTorch, timm and NumPy")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    peak = peak_flops()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peers = {"`fit`": start_peer(stack, sys.executable, "keras", TF_ENABLE_ONEDNN_OPTS="1")}
        if arguments.torch_python:
            peers["PyTorch"] = start_peer(stack, arguments.torch_python, "torch")
            peers[CACHED] = partial(peers["PyTorch"], cached=True)
        client = stack.enter_context(Client.local(home=folder / "home", workers=1, progress=False))
        against = " | ".join(f"Against {name}" for name in peers)
        print(f"| Model | Input | Precision | Samples a second | Of the peak | {against} |")
        print(f"|---|---|---|{'--:|' * (len(peers) + 2)}")
        for name in arguments.cases:
            x, y = read_photos(arguments.photos, CASES[name].side, CASES[name].channels, CASES[name].samples)
            np.savez(folder / f"{name}.npz", x=x, y=y)
            print_row(client, peers, name, folder / f"{name}.npz", arguments.repeats, peak)
        print(f"\nThe peak is {peak / 1e9:.0f} GFLOPS. The precision is cnntune's: the peers use float32.")


if __name__ == "__main__":
    main()

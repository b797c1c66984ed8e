"""How much a trainer's private memory grows while it trains on a large set, through the real worker.

python benchmarks/large_set.py [--gigabytes 4]

It needs four times that much free disk. Linux only.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from cnntune import Client

SHAPE = (128, 128, 3)
LAYERS = [
    {"type": "Conv2D", "filters": 8, "kernel_size": 4, "strides": 4, "activation": "relu"},
    {"type": "GlobalAveragePooling2D"},
]


def write_set(folder, gigabytes):
    random, count = np.random.default_rng(0), int(gigabytes * 2**30 / np.prod(SHAPE))
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.uint8, (count, *SHAPE))
    for start in range(0, count, 1000):
        block = x[start : start + 1000]
        block[:] = np.frombuffer(random.bytes(block.size), np.uint8).reshape(block.shape)
    np.save(folder / "y.npy", random.integers(0, 10, count))


def private_mb(process):
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=4)
    gigabytes = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as folder, Client.local(workers=1, progress=False) as client:
        write_set(Path(folder), gigabytes)
        stored = client.upload_dataset(folder)
        while [worker.state for worker in client.workers()] != ["idle"]:
            time.sleep(0.1)
        children = psutil.Process().children(recursive=True)
        forked = [child for child in children if "cnntune.worker.supervisor.fork_server" in child.cmdline()]
        (trainer,) = (child for child in forked if child.parent() in forked)
        before = peak = private_mb(trainer)
        search = client.submit({"model": {"layers": LAYERS}, "training": {"epochs": 2}}, dataset=stored)
        while not search.state.ended:
            peak = max(peak, private_mb(trainer))
            time.sleep(0.2)
        (trial,) = search.wait().trials()
    waiting = trial.profile.seconds["input_wait"] / trial.seconds
    print("| Set | Epochs | Private memory before | Growth at the peak | Waiting for input |\n|---|--:|--:|--:|--:|")
    cells = [f"{gigabytes:g} GB, {stored.samples:,} images", len(trial.epochs), f"{before:.0f} MB"]
    print("|", " | ".join(map(str, [*cells, f"{peak - before:.0f} MB", f"{waiting:.0%}"])), "|")


if __name__ == "__main__":
    main()

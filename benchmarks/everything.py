"""Measures every figure of docs/benchmarks.md, one script after another. On 2 cores that takes about 2.5 hours.

    python -m benchmarks.everything OUT --data FOLDER --fashion FOLDER --torch-python PATH [--only NAME ...]

`--data` holds flowers/, groceries/, circuit-boards/, spoken-digits/ and curves/. Each script's tables go to
OUT/NAME.md, under the CPU's name, the commit and its time. A script that has its file is skipped, so an interrupted run
goes on.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.sections.dataset import ImportOptions

ROOT = Path(__file__).parent.parent


def commands(out, data, fashion, torch_python, peer_gflops):
    flowers, digits, torch = data / "flowers", data / "spoken-digits/manifest.csv", ["--torch-python", torch_python]
    groceries, boards = data / "groceries", data / "circuit-boards"
    small_sets = ["builtin:digits", out / "fashion-6000.npz", flowers, digits]
    photos = ["photos", out / "photos.jsonl"]
    # The three commands on photos fill one results file, and the last reports on all of it.
    photo_options = [*torch, "--peer-gflops", peer_gflops, "--seeds", 1, "--plot", out / "photos.png"]
    ours_and_expert, general_peers = ["--systems", "cnntune", "expert"], ["--systems", "fastai", "autogluon"]
    device_options = ["--minutes", 3, "--systems", "cnntune"]
    return {
        "start": ["start", "--fashion", fashion, "--flowers", flowers, "--repeats", 3, "--plot", out / "start.png"],
        "race": ["race", out / "race.jsonl", "--fashion", fashion, "--flowers", flowers, "--plot", out / "race.png"],
        "photos": [*photos, flowers, groceries, boards, "--minutes", 1, 3, *ours_and_expert, *photo_options],
        "photos-peers": [*photos, groceries, "--minutes", 3, *general_peers, *photo_options],
        "photos-long": [*photos, groceries, "--minutes", 10, *ours_and_expert, *photo_options],
        "training": ["training", flowers, *torch],
        "data": ["data", flowers, digits, "--repeats", 5],
        "growth": ["growth", flowers],
        "chaos": ["chaos"],
        "chaos-real": ["chaos", "--real"],
        "scale": ["scale"],
        "dashboard": ["dashboard"],
        "devices": ["devices", out / "devices.jsonl", flowers, groceries, *device_options, "standard"],
        "teacher": ["devices", out / "teacher.jsonl", flowers, "--labelled", 0.1, *device_options, "no-teacher"],
        "footprint": ["footprint"],
        "suspects": ["suspects", flowers],
        "going-on": ["going_on", flowers, "--minutes", 1.5],
        "speech": ["speech", data / "spoken-digits"],
        "no-spec": ["accuracy", f"{digits}:2", f"{fashion}:3"],
        "last-point": [
            "last_point",
            out / "scratch.jsonl",
            *small_sets,
            "--minutes",
            0.3,
            "--seeds",
            2,
            "--from-scratch",
        ],
        "stand-in": ["stand_in", fashion, "--samples", 1500],
        "backbones": ["backbone_speed", *torch, "--systems", "cnntune", "pytorch"],
        "pipeline": ["pipeline", flowers],
        "service": ["training_costs", flowers],
        "batch-sizes": ["batch_sizes"],
        "one-photo": ["one_photo", flowers],
        "evolution": ["evolution", "--repeats", 3],
        "grouping": ["grouping", flowers, boards, groceries, digits, fashion, "--repeats", 3],
        "readers": ["readers"],
        "large-set": ["large_set"],
        "replay": ["replay", data / "curves"],
        "opening": ["replay_start"],
        "fidelities": ["replay_fidelities", data / "curves"],
        "replay-photos": ["replay_photos", "--seeds", 1],
    }


def write_small_fashion(fashion, out):
    import_dataset(fashion, ImportOptions(), out / "fashion")
    packed = PackedSet.open(out / "fashion")
    np.savez(out / "fashion-6000.npz", x=packed.x[:6000], y=packed.y[:6000])


def machine():
    fields = [line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines()]
    cpu = {key.strip(): value.strip() for key, _, value in fields}
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip()
    half = "with" if "bf16" in cpu.get("flags", "") else "without"
    return (
        f"{cpu.get('model name')}, family {cpu.get('cpu family')}, model {cpu.get('model')}, {half} bfloat16; {commit}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("out", "--data", "--fashion"):
        parser.add_argument(name, type=lambda text: Path(text).absolute(), **{"required": True} if "-" in name else {})
    parser.add_argument("--torch-python", type=os.path.abspath, default=sys.executable)
    parser.add_argument("--peer-gflops", type=float, default=200, help="see photos.py")
    parser.add_argument("--only", nargs="+", choices=commands(Path(), Path(), Path(), "", 0))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    # A shell's background job ignores SIGINT, and passes that on. Some scripts end their runs with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    failed = []
    for name, (script, *arguments) in commands(
        options.out, options.data, options.fashion, options.torch_python, options.peer_gflops
    ).items():
        if (report := options.out / f"{name}.md").exists() or name not in (options.only or [name]):
            continue
        if name == "last-point":
            write_small_fashion(options.fashion, options.out)
        print(f"Measuring {name}...", file=sys.stderr)
        command = [sys.executable, "-m", f"benchmarks.{script}", *map(str, arguments)]
        started = time.monotonic()
        result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
        if result.returncode:
            print(result.stdout)
            failed.append(name)
        else:
            report.write_text(f"{machine()}; {time.monotonic() - started:.0f} s\n\n{result.stdout}")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()

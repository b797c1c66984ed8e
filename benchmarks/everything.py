"""Measures every figure of docs/benchmarks.md, one script after another. On 2 cores that takes about six hours.

    python -m benchmarks.everything OUT --data FOLDER --fashion FOLDER --torch-python PATH [--only NAME ...]

`--data` holds flowers/, groceries/, circuit-boards/, spoken-digits/ and curves/. Each script's tables go to
OUT/NAME.md, under the CPU's name and the commit. A script that has its file is skipped, so an interrupted run
goes on.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.sections.dataset import ImportOptions

ROOT = Path(__file__).parent.parent


def commands(out, data, fashion, torch_python, peer_gflops):
    flowers, digits, torch = data / "flowers", data / "spoken-digits/manifest.csv", ["--torch-python", torch_python]
    small_sets = ["builtin:digits", out / "fashion-6000.npz", flowers, digits]
    photo_options = [*torch, "--peer-gflops", str(peer_gflops), "--plot", out / "photos.png"]
    return {
        "photos": [
            "photos",
            out / "photos.jsonl",
            flowers,
            data / "groceries",
            data / "circuit-boards",
            *photo_options,
        ],
        "devices": ["devices", out / "devices.jsonl", flowers, data / "groceries"],
        "teacher": ["devices", out / "teacher.jsonl", flowers, "--labelled", "0.1"],
        "footprint": ["footprint"],
        "suspects": ["suspects", flowers],
        "going-on": ["going_on", flowers],
        "replay-photos": ["replay_photos"],
        "speech": ["speech", data / "spoken-digits"],
        "pipeline": ["pipeline", flowers],
        "backbones": ["backbone_speed", *torch, "--systems", "cnntune", "pytorch"],
        "last-point": ["last_point", out / "scratch.jsonl", *small_sets, "--minutes", "0.4", "--from-scratch"],
        "last-point-backbones": ["last_point", out / "backbones.jsonl", flowers, "--minutes", "0.4"],
        "start": ["start", "--fashion", fashion, "--flowers", flowers, "--plot", out / "start.png"],
        "race": ["race", out / "race.jsonl", "--fashion", fashion, "--flowers", flowers, "--plot", out / "race.png"],
        "replay": ["replay", data / "curves"],
        "opening": ["replay_start"],
        "fidelities": ["replay_fidelities", data / "curves"],
        "no-spec": ["accuracy", f"{digits}:2", f"{fashion}:10"],
        "training": ["training", flowers, *torch],
        "service": ["training_costs", flowers],
        "evolution": ["evolution"],
        "data": ["data", flowers, digits],
        "grouping": ["grouping", flowers, data / "circuit-boards", data / "groceries", digits, fashion],
        "batch-sizes": ["batch_sizes"],
        "one-photo": ["one_photo", flowers],
        "growth": ["growth", flowers, "--only", "photos"],
        "growth-others": ["growth", flowers, "--only", "parquet", "hdf5", "tiff", "--sizes", "2000", "20000"],
        "readers": ["readers"],
        "large-set": ["large_set"],
        "chaos": ["chaos"],
        "chaos-real": ["chaos", "--real"],
        "scale": ["scale"],
        "dashboard": ["dashboard"],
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
    failed = []
    for name, (script, *arguments) in commands(
        options.out, options.data, options.fashion, options.torch_python, options.peer_gflops
    ).items():
        if (report := options.out / f"{name}.md").exists() or name not in (options.only or [name]):
            continue
        if name == "last-point":
            write_small_fashion(options.fashion, options.out)
        print(f"Measuring {name}...", file=sys.stderr)
        command = [sys.executable, "-m", f"benchmarks.{script}", *arguments]
        result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
        if result.returncode:
            print(result.stdout)
            failed.append(name)
        else:
            report.write_text(f"{machine()}\n\n{result.stdout}")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()

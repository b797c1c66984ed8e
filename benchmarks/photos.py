"""Test accuracy on photos against wall-clock time: `cnntune run DATA --minutes M`, and four peers on the same split.

    python -m benchmarks.photos RESULTS.jsonl DATA [DATA ...] [--torch-python PATH] [--minutes 1 3 10] [--plot FILE]

DATA is a folder of class folders, with or without sides above them. Each run is a fresh process on a fresh home, with
its weights already downloaded, timed from its start to its end. The systems take turns. Each run is appended to the
results file, and runs that are already there are skipped. With no DATA, it only reports on that file. `photos_peers.py`
says what the peers need.
"""

import argparse
import csv
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import fmean

from benchmarks.record_photos import add_trials
from benchmarks.results import add_run, has_run, read_runs
from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.weights import fetch
from cnntune.spec.backbones.block_range import BlockRange
from cnntune.spec.sections.dataset import ImportOptions

NAMES = {
    "cnntune": "cnntune",
    "expert": "Expert",
    "script": "Frozen features",
    "fastai": "fastai",
    "autogluon": "AutoGluon",
}
UNTIMED = ("expert", "script")
RUN_KEYS = ("data", "minutes", "system")
QUICK = [("mobilenet_v3_large", side) for side in (64, 96, 128, 160, 224)]
STRONG = [("convnext_tiny", side) for side in (96, 128, 160, 192, 224)]
EXPERT_RECIPES = {"groceries": "middle", "circuit-boards": "tuned"}
"""What is known to suit a data set. Any other gets the whole photo."""
SEEDED_MINUTES = 3
"""Budgets up to this are run with several seeds."""
LOADING_SECONDS = 15
TRAINING_PASSES = 12
"""The peers that fine-tune get a size at which the budget holds about three epochs."""


def write_split(data, folder):
    """As `cnntune run` will draw it. Returns the number of photos."""
    import_dataset(data, ImportOptions(), folder / "packed")
    packed = PackedSet.open(folder / "packed")
    classes, split = list(packed.info.classes), packed.split(0.2, 0.1, 0)
    rows = [
        (data.resolve() / packed.source(i), classes[packed.y[i]], side)
        for side, own in split._asdict().items()
        for i in own
    ]
    with (folder / "split.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "side"), *rows])
    return len(rows)


def peer_settings(system, minutes, photos, gflops):
    """The strongest backbone and size that fits. Depthwise networks reach a third of the others' rate.

    Frozen, a quick backbone on large pictures can beat a strong one on small ones, so the script gets one of each.
    """

    def seconds(name, side):
        rate = gflops * 1e9 / (3 if name.startswith("mobilenet") else 1)
        return photos * BlockRange(name, side).size.flops / rate * (1 if system == "script" else TRAINING_PASSES)

    # fastai gives MobileNetV3 a head of the wrong width. ResNet-18 is its own usual choice.
    quick = [("resnet18", side) for _, side in QUICK] if system == "fastai" else QUICK
    fitting = [each for each in quick + STRONG if seconds(*each) <= 60 * minutes - LOADING_SECONDS] or quick[:1]
    return [f"{name}:{side}" for name, side in (dict(fitting).items() if system == "script" else fitting[-1:])]


def run_ours(data, minutes, seed, *, record):
    with tempfile.TemporaryDirectory() as out:
        spec = Path(out, "spec.json")
        spec.write_text(json.dumps({"dataset": str(data.resolve()), "search": {"seed": seed}}))
        command = [sys.executable, "-m", "cnntune", "run", spec, "--minutes", str(minutes), "--out", out]
        started = time.time()
        subprocess.run([*command, "--home", Path(out, "home")], check=True, stdout=sys.stderr)
        seconds, search = time.time() - started, json.loads(Path(out, "search.json").read_text())
    scored = (trial["epochs"][0]["finished_at"] for trial in search["trials"] if trial["epochs"])
    first = datetime.fromisoformat(min(scored)).timestamp() - started
    if record:
        add_trials(data.name, search)
    [winner] = (each["text"] for each in search["test"]["verdict"] if each["text"].startswith("The winner is"))
    return {"accuracy": search["test"]["score"], "seconds": seconds, "first_model": first, "setting": winner}


def run_peer(python, system, split, minutes, setting):
    command = [python, Path(__file__).with_name("photos_peers.py"), system, split, str(minutes), "--setting", setting]
    started = time.time()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=split.parent).stdout
    return json.loads(output.splitlines()[-1]) | {"seconds": time.time() - started, "setting": setting}


def measure(data, options):
    with tempfile.TemporaryDirectory() as folder:
        photos = write_split(data, Path(folder))
        for minutes, seed, system in itertools.product(options.minutes, range(options.seeds), options.systems):
            key = {"data": data.name, "minutes": minutes, "system": system}
            if system == "cnntune":
                if (minutes <= SEEDED_MINUTES or not seed) and not has_run(options.results, key | {"seed": seed}):
                    add_run(
                        options.results, key | {"seed": seed} | run_ours(data, minutes, seed, record=options.record)
                    )
                continue
            # These take no notice of the budget, so their runs count for the longer budgets too.
            same = {"data": data.name, "system": system} if system in UNTIMED else key
            expert = [f"{EXPERT_RECIPES.get(data.name, 'whole')}:224"]
            for setting in (
                expert if system == "expert" else peer_settings(system, minutes, photos, options.peer_gflops)
            ):
                if not has_run(options.results, same | {"setting": setting}):
                    result = run_peer(options.torch_python, system, Path(folder, "split.csv"), minutes, setting)
                    add_run(options.results, key | result)


def summaries(runs):
    """One for each data set, budget and system: our mean over seeds, and a peer's best on the test split."""
    for data, minutes, system in itertools.product(*(sorted({run[key] for run in runs}) for key in RUN_KEYS)):
        own = [run for run in runs if (run["data"], run["system"]) == (data, system)]
        own = [run for run in own if run["minutes"] == minutes or (system in UNTIMED and run["minutes"] < minutes)]
        if own and system == "cnntune":
            means = {key: fmean(run[key] for run in own) for key in ("accuracy", "seconds")}
            yield own[0] | means | {"setting": ", ".join(f"{run['accuracy']:.3f}" for run in own)}
        elif own:
            yield max(own, key=lambda run: run["accuracy"]) | {"minutes": minutes}


def print_table(runs):
    print(
        "| Data | Budget, minutes | System | Test accuracy | Ends after | Seeds or setting |\n|---|--:|---|--:|--:|---|"
    )
    for run in sorted(runs, key=lambda run: (run["data"], run["minutes"], list(NAMES).index(run["system"]))):
        cells = run["data"], f"{run['minutes']:g}", NAMES[run["system"]], f"{run['accuracy']:.3f}"
        print("|", " | ".join([*cells, f"{run['seconds']:.0f} s", run["setting"]]), "|")


def draw_plot(runs, path):
    from matplotlib.figure import Figure

    sets = sorted({run["data"] for run in runs})
    figure = Figure((5.2 * len(sets), 3.6), dpi=110, layout="constrained")
    for data, axes in zip(sets, figure.subplots(1, len(sets), squeeze=False)[0], strict=True):
        for colour, (system, name) in enumerate(NAMES.items()):
            own = sorted((r["seconds"] / 60, r["accuracy"]) for r in runs if (r["data"], r["system"]) == (data, system))
            if own:
                axes.plot(*zip(*own, strict=True), "o-", color=f"C{colour}", label=name, linewidth=1.5 + (not colour))
        axes.set(title=data, xlabel="minutes, from the command's start to its end", ylabel="test accuracy", xlim=0)
        axes.grid(alpha=0.3)
    max(figure.axes, key=lambda axes: len(axes.lines)).legend(loc="lower right")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--minutes", type=float, nargs="+", default=[1, 3, 10])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--record", action="store_true", help="add our trials to the tables of record_photos.py")
    parser.add_argument("--systems", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument("--torch-python", type=os.path.abspath, default=sys.executable, help="an interpreter's path")
    parser.add_argument(
        "--peer-gflops", type=float, default=200, help="PyTorch's rate on ConvNeXt, which sizes the peers"
    )
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    for data in options.data:
        for name in ("mobilenet_v3_large", "convnext_tiny", "dinov2_small", "resnet18"):
            fetch(name)
        measure(data, options)
    print_table(runs := list(summaries(read_runs(options.results))))
    if options.plot:
        draw_plot(runs, options.plot)


if __name__ == "__main__":
    main()

"""Records a table of learning curves for the replay: random points of a CNN space, each trained in full by cnntune.

    python -m benchmarks.record_curves DATA TABLE.npz [--minutes 4.5] [--size 24] [--stride 2]

The space is benchmarks/curves/space.yaml. A table's columns sum a point up, so that every row has all of them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.network.receptive_field import receptive_share
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec

SPACE = Path(__file__).parent / "curves" / "space.yaml"
SAMPLES = 2_500


def summary(params):
    def values(word):
        return [value for name, value in params.items() if word in name]

    return {
        "depth": params["repeat_1"],
        "filters": geometric_mean(values("filters")),
        "kernel_size": fmean(values("kernel_size")),
        "flat": params["one_of_1"] == "flat",
        "units": values("units")[0],
        "dropout": values("dropout")[0],
        "batch_size": params["batch_size"],
        "learning_rate": params["optimizer.learning_rate"],
    }


def table(trials, plan):
    length = max(len(trial["epochs"]) for trial in trials)

    def padded(values):
        return [*values, *[np.nan] * (length - len(values))]

    points = [summary(trial["params"]) for trial in trials]
    return {
        "names": list(points[0]),
        "configs": np.float32([list(point.values()) for point in points]),
        "curves": np.float32([padded(trial["curve"]) for trial in trials]),
        "seconds_per_epoch": np.float32([padded([each["seconds"] for each in trial["epochs"]]) for trial in trials]),
        "diverged": [trial["state"] == "diverged" for trial in trials],
        "flops": [trial["flops"] for trial in trials],
        "parameter_count": [trial["parameter_count"] for trial in trials],
        "field_of_view": [receptive_share(plan.blueprint(trial["params"])) for trial in trials],
    }


def search(options, folder):
    import_dataset(options.data, ImportOptions(image_size=options.size and (options.size,) * 2), folder / "packed")
    packed = PackedSet.open(folder / "packed")
    chosen = np.sort(np.random.default_rng(1).permutation(len(packed.y))[:SAMPLES])
    np.savez(folder / "data.npz", x=packed.x[chosen][:, :: options.stride, :: options.stride], y=packed.y[chosen])
    command = [Path(sys.executable).with_name("cnntune"), "run", SPACE, "--dataset", folder / "data.npz"]
    command += ["--minutes", str(options.minutes), "--home", folder / "home", "--out", folder / "out"]
    subprocess.run(command, check=True)
    import_dataset(folder / "data.npz", ImportOptions(), folder / "searched")
    result = json.loads((folder / "out" / "search.json").read_text())
    return result["trials"], SearchPlan(parse_spec(result["spec"]), PackedSet.open(folder / "searched").info)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--minutes", type=float, default=4.5)
    parser.add_argument("--size", type=int, help="the side to which photos are shrunk")
    parser.add_argument("--stride", type=int, default=1, help="2 keeps every other row and column")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trials, plan = search(options, Path(folder))
    ended = [trial for trial in trials if trial["state"] in ("completed", "diverged")]
    np.savez_compressed(options.table, **table(ended, plan))


if __name__ == "__main__":
    main()

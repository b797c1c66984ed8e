"""What an ensemble and a refit gain on test data, with no spec and the same time budget.

    python -m benchmarks.last_point RESULTS.jsonl DATA [DATA ...] [--minutes 0.5] [--seeds 3] [--from-scratch]

Each seed draws its own split, of which 30% is for the test. The single winner is that of the search with the ensemble,
which trains nothing more, and the refit has a search of its own. Without --from-scratch, photos get backbones, whose
refit takes a second: one search then gives the single winner and the refit.
Runs already in the results file are skipped.
"""

import argparse
import itertools
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.results import add_run, has_run, read_runs
from cnntune import Client
from cnntune.dataset.packed.reader import PackedSet

OPTIONS = {"ensemble": {"ensemble": 5, "refit": False}, "refit": {"ensemble": 1, "refit": True}}
VALIDATION, TEST = 0.2, 0.3


def single_winners_error(search, home):
    import keras

    status = search.status(brief=True)
    model = keras.saving.load_model(search.download_model(home / "single.keras", trial=status.best.number))
    data = PackedSet.open(next(home.glob(f"store/packs/{status.dataset_id}*")))
    rows = data.split(VALIDATION, TEST, status.spec["dataset"]["seed"]).test
    x = data.gather(rows)
    # The file takes waveforms, where the packed set holds their spectrograms.
    network = model.layers[-1] if data.info.audio else model
    return float((network.predict(x, verbose=0).argmax(1) != data.y[rows]).mean())


def measure(client, home, data, seed, options):
    errors = {}
    for name, keys in OPTIONS.items():
        if name == "ensemble" and not options.from_scratch:
            continue
        search = {"max_minutes": options.minutes, "seed": seed, "from_scratch": options.from_scratch, **keys}
        dataset = {"source": data, "validation": VALIDATION, "test": TEST, "seed": seed, "group_by": "none"}
        finished = client.submit({"dataset": dataset, "search": search}).wait()
        errors[name] = 1 - finished.status(brief=True).test.score
        if "single" not in errors:
            errors["single"] = single_winners_error(finished, home)
    return errors


def print_table(runs):
    names, changes = [name for name in OPTIONS if name in runs[0]], []
    print("| Data | Seeds | Single winner's test error |", " | ".join(map(str.title, names)), "|")
    print("|---" + "|--:" * (2 + len(names)) + "|")
    for data in dict.fromkeys(run["data"] for run in runs):
        own = [run for run in runs if run["data"] == data]
        single, *others = (fmean(run[name] for run in own) for name in ("single", *names))
        changes.append([error / single - 1 for error in others])
        print(f"| {data} | {len(own)} | {single:.2%} |", " | ".join(f"{error:.2%}" for error in others), "|")
    means = (f"{fmean(each):+.0%}" for each in zip(*changes, strict=True))
    print("| Mean change in errors | | |", " | ".join(means), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--from-scratch", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, Client.local(home, progress=False) as client:
        for seed, data in itertools.product(range(options.seeds), options.data):
            key = {"data": Path(data).stem, "seed": seed}
            if not has_run(options.results, key):
                add_run(options.results, key | measure(client, Path(home), data, seed, options))
    print_table(read_runs(options.results))


if __name__ == "__main__":
    main()

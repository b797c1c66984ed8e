"""How many of the first suspects are labels that were swapped, beside cleanlab on the same features.

    python -m benchmarks.suspects DATA [--share 0.05] [--minutes 1] [--draws 5]

DATA is a folder of class folders, with or without sides above them. A share of the files is copied into another
class's folder, and `cnntune run` writes its suspects.csv. With k swapped, the figure is the swapped share of the first
k. cleanlab then gets the winner's own features, and five-fold probabilities from logistic regressions of three
strengths, of which its best counts. Each further draw swaps other labels, on those same features, if they are frozen.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cnntune.worker.training  # noqa: F401 - sets TensorFlow's environment

# isort: split
import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from cnntune.dataset.packed.handover import Handover
from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.hardware import Share
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment, Trained, Workspace
from cnntune.worker.training.backbones.solving import Standardiser
from cnntune.worker.training.review.suspects import unseen_scores
from cnntune.worker.training.trainer import KerasTrainer


def swapped_labels(true, share, seed):
    random, classes = np.random.default_rng(seed), true.max() + 1
    is_swapped = random.permutation(len(true)) < round(share * len(true))
    return np.where(is_swapped, (true + random.integers(1, classes, len(true))) % classes, true)


def spoil(data, folder, share):
    """Returns the true class of each copy, by its path."""
    files = sorted(file for file in data.rglob("*.*") if file.suffix in (".jpg", ".png"))
    names, true = np.unique([file.parent.name for file in files], return_inverse=True)
    truth = {}
    for file, given in zip(files, swapped_labels(true, share, 0), strict=True):
        path = file.parent.parent.relative_to(data) / names[given] / file.name
        while (folder / path).exists():
            path = path.with_stem(f"{path.stem}x")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / path)
        truth[path.as_posix()] = file.parent.name
    return truth


def precision(doubts, is_swapped):
    return is_swapped[np.argsort(-doubts, kind="stable")[: is_swapped.sum()]].mean()


def cleanlabs(features, given, is_swapped):
    def at(inverse_penalty):
        head = LogisticRegression(C=inverse_penalty, max_iter=300)
        probabilities = cross_val_predict(head, features, given, cv=5, method="predict_proba")
        return precision(-get_label_quality_scores(given, probabilities), is_swapped)

    return max(map(at, (1e-4, 1e-3, 1e-2)))


def winners_features(home, out):
    earlier = Handover.read(out / "handover.npz")
    plan = SearchPlan(parse_spec(earlier.summary.spec), earlier.summary.data)
    [pack] = (each for each in home.rglob("packs/*") if PackedSet.open(each).info.shape == plan.info.shape)
    trainer = KerasTrainer(Workspace(Share(threads=2), home / "cache", {}))
    assignment = Assignment(plan, pack, "winner", earlier.summary.winner, 0)
    with trainer._head_input(Trained(assignment, earlier.weights)) as head_input:
        features = head_input.read(np.arange(plan.info.samples))
    model = plan.source.model(earlier.summary.winner)
    return features, head_input.widths, trainer._feed(assignment), bool(model and model.is_solved)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--minutes", default="1")
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        photos, home, out = (Path(folder, name) for name in ("photos", "home", "out"))
        truth = spoil(options.data, photos, options.share)
        command = [sys.executable, "-m", "cnntune", "run", photos, "--minutes", options.minutes]
        subprocess.run([*command, "--home", home, "--out", out], check=True, stdout=sys.stderr)
        verdict = json.loads((out / "search.json").read_text())["test"]["verdict"]
        with (out / "suspects.csv").open() as file:
            ranked = [row["label"] != truth[row["path"]] for row in csv.DictReader(file)]
        features, widths, feed, is_frozen = winners_features(home, out)
        true = np.array([list(feed.info.classes).index(truth[feed.data.source(row)]) for row in range(len(features))])
    print(*(each["text"] for each in verdict if each["text"].startswith("The winner is")))
    standard, is_swapped = Standardiser.fit(features, widths)(features), feed.data.y != true
    print("| Draw | Swapped | cnntune | cleanlab |\n|--:|--:|--:|--:|")
    ours = sum(ranked[: is_swapped.sum()]) / is_swapped.sum()
    print(f"| suspects.csv | {is_swapped.sum()} | {ours:.3f} | {cleanlabs(standard, feed.data.y, is_swapped):.3f} |")
    known, test = np.union1d(feed.split.train, feed.split.validation), feed.split.test
    rows = np.concatenate([known, test])
    for seed in range(1, options.draws if is_frozen else 0):
        given = swapped_labels(true, options.share, seed)
        scores = unseen_scores(features.__getitem__, widths, known, test, given[known], feed.task)
        ours = precision(feed.task.doubts(scores, given[rows]), (given != true)[rows])
        print(f"| {seed} | {(given != true).sum()} | {ours:.3f} | {cleanlabs(standard, given, given != true):.3f} |")


if __name__ == "__main__":
    main()

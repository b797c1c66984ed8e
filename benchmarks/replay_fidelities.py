"""What each cheap way of judging a point gains: the real policies with and without it, on recorded trials.

    python -m benchmarks.replay_fidelities FOLDER_OF_NPZ_TABLES [--seeds 6]

Pausing is replayed on learning curves. Without it, `auto` only chooses points, and each trains to its end.
Shares of the samples and low resolutions are replayed as in `replay_photos.py`, by taking them out of the space.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.fit_prior import believing, fitted_means, read_tables
from benchmarks.replay_clock import Simulation
from benchmarks.replay_photos import RecordedPhotos
from benchmarks.replay_tables import Table
from cnntune.runtime.hardware import usable_cores
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.search.pretrained.candidates import Candidates
from cnntune.worker.search.registry import make_policy

WORKERS = 2
FULL_TRAININGS = 4
"""The budget on a table of curves."""
MINUTES = 1
"""The budget on photos."""
LOWEST_FULL_RESOLUTION = 160
TIMES_AS_MANY = (1, 10)
"""No recorded set is large, so each is also replayed as if it had more photos, with the same effects."""
REMOVALS = ("nothing", "shares", "low resolutions")


def rank(path, may_pause, seed):
    """The share of the table's rows that end below the search's best score."""
    table = Table(path, seed)
    sized = table.problem.estimate
    table.problem = replace(table.problem, estimate=lambda params: replace(sized(params), resumable=may_pause))
    seconds = FULL_TRAININGS * table.full_training / WORKERS
    simulation = Simulation(make_policy("auto", table.problem), table, workers=WORKERS, max_seconds=seconds).run()
    return np.mean(table.scores < max((score for _, score in simulation.scores), default=0))


@dataclass(kw_only=True)
class WithoutFidelity(RecordedPhotos):
    removed: str

    def make_plan(self):
        whole = super().make_plan()
        document = whole.spec.document()
        if self.removed == "shares":
            document["model"]["head"]["share"] = 1
        if self.removed == "low resolutions":
            for backbone in document["model"]["backbone"]:
                # 0 leaves a backbone out of the model.
                sides = backbone["resolution"]["values"]
                sides[:] = [side for side in sides if not 0 < side < LOWEST_FULL_RESOLUTION]
        plan = SearchPlan(parse_spec(document), whole.info)
        self._candidates = Candidates(plan)
        return plan


def on_photos(name, times_as_many, seeds):
    """For each removal, the winner's mean true accuracy, and the mean time of the first score."""
    tables = {table.name: table for table in read_tables()}
    table = tables.pop(name)
    truth = table.forecast()
    own_split = {side: count * times_as_many for side, count in table.info.own_split.items()}
    table.info = table.info.model_copy(update={"samples": table.info.samples * times_as_many, "own_split": own_split})

    def outcome(removed, seed):
        world = WithoutFidelity(table=table, truth=truth, minutes=MINUTES, seed=seed, removed=removed)
        scores = world.search().scores
        if not scores:
            return 0, 60 * MINUTES
        return 1 - world.true_error(world.winner().params), scores[0][0]

    with believing(fitted_means(list(tables.values()))):
        return [np.mean([outcome(removed, seed) for seed in seeds], axis=0) for removed in REMOVALS]


def print_pausing(pool, paths, seeds):
    runs = list(itertools.product(paths, (True, False), seeds))
    ranks = np.reshape(list(pool.map(rank, *zip(*runs, strict=True))), (len(paths), 2, -1)).mean(axis=2)
    print(f"| Rows beaten after {FULL_TRAININGS} full trainings | With pausing | Without |\n|---|--:|--:|")
    for name, row in (*zip((path.stem for path in paths), ranks, strict=True), ("**All**", map(fmean, ranks.T))):
        print(f"| {name} | {' | '.join(f'{each:.1%}' for each in row)} |")


def print_backbones(pool, seeds):
    runs = list(itertools.product((table.name for table in read_tables()), TIMES_AS_MANY))
    headings = " | ".join(f"Without {removed}" for removed in REMOVALS[1:])
    print(f"\n| Accuracy after {MINUTES} minute, and the first score | With both | {headings} |\n|---|--:|--:|--:|")
    outcomes = pool.map(on_photos, *zip(*runs, strict=True), itertools.repeat(seeds))
    for (name, times), row in zip(runs, outcomes, strict=True):
        print(f"| {name}, x{times} | {' | '.join(f'{accuracy:.3f}, {first:.0f} s' for accuracy, first in row)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=6, help="on curves. The photos get half as many")
    options = parser.parse_args()
    paths = [*sorted(options.folder.glob("*.npz")), *sorted(Path(__file__).with_name("curves").glob("*.npz"))]
    with ProcessPoolExecutor(usable_cores()) as pool:
        print_pausing(pool, paths, range(options.seeds))
        print_backbones(pool, range(max(options.seeds // 2, 1)))


if __name__ == "__main__":
    main()

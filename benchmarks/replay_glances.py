"""What glances gain where an epoch is long: `auto` with and without them, on tables of learning curves.

python -m benchmarks.replay_glances FOLDER_OF_NPZ_TABLES [--seeds 20]

Eight recorded epochs stand for one long epoch, and the first of them for its glance. Starting a trial costs half a
glance. The figure is the rank of the best score among the table's own best scores, after a budget of full trainings.
"""

import argparse
import itertools
import math
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.replay_clock import Simulation
from benchmarks.replay_tables import Table
from cnntune.spec.glances import Glance
from cnntune.spec.wire.reports import GlanceScore
from cnntune.worker.search.registry import make_policy

JOINED, WORKERS, BUDGETS = 8, 2, (2, 6)


class LongEpochs:
    def __init__(self, table, glances):
        self._table = table
        self.problem = replace(table.problem, estimate=self._estimate, glance=Glance(1 / JOINED) if glances else None)

    def _estimate(self, params):
        estimate = self._table.problem.estimate(params)
        return replace(estimate, epochs=math.ceil(estimate.epochs / JOINED))

    def run(self, params):
        run = self._table.run(params)
        starts = range(0, len(run.seconds), JOINED)
        curve = [run.curve[start : start + JOINED][-1] for start in starts[: len(starts) - run.ending.broken]]
        seconds = [sum(run.seconds[start : start + JOINED]) for start in starts]
        glance = GlanceScore(score=[*run.curve, 0][0], seconds=run.seconds[0])
        return replace(run, curve=curve, seconds=seconds, glance=glance, setup_seconds=run.seconds[0] / 2)


def rank(path, budget, glances, seed):
    """The share of the table's rows that end lower."""
    table = Table(path, seed)
    task, seconds = LongEpochs(table, glances), budget * table.full_training / WORKERS
    simulation = Simulation(make_policy("auto", task.problem), task, workers=WORKERS, max_seconds=seconds).run()
    return float(np.mean(table.scores < max((score for _, score in simulation.scores), default=0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    paths, columns = sorted(options.folder.glob("*.npz")), list(itertools.product(BUDGETS, (False, True)))
    runs = [(path, *column, seed) for path in paths for column in columns for seed in range(options.seeds)]
    with ProcessPoolExecutor() as pool:
        ranks = np.reshape(list(pool.map(rank, *zip(*runs, strict=True))), (len(paths), len(columns), -1)).mean(2)
    headings = (f"{budget} trainings, {'with' if glances else 'without'}" for budget, glances in columns)
    print(f"| Table | {' | '.join(headings)} |\n|---|{'--:|' * len(columns)}")
    for name, row in (*zip((path.stem for path in paths), ranks, strict=True), ("**All**", map(fmean, ranks.T))):
        print(f"| {name} | {' | '.join(f'{each:.1%}' for each in row)} |")


if __name__ == "__main__":
    main()

"""How soon `auto` has a good model: the opening of a search, on the recorded tables of small CNNs.

python -m benchmarks.replay_start [FOLDER_OF_NPZ_TABLES] [--seeds 60]

Two workers search, and building a model costs a tenth of an average training. The figure is the cost, in full
trainings, of beating a share of the table's rows: the geometric mean over the seeds.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.replay_clock import Simulation
from benchmarks.replay_tables import Table
from cnntune.worker.search.registry import make_policy

WORKERS, SHARES, CAP, BUILD = 2, (0.75, 0.9, 0.95), 16, 0.1


class WithBuilds(Table):
    def run(self, params):
        return replace(super().run(params), setup_seconds=BUILD * self.full_training)


def costs(algorithm, path, seed):
    table = WithBuilds(path, seed)
    targets, limit = np.quantile(table.scores, SHARES), CAP * table.full_training / WORKERS
    policy = make_policy(algorithm, table.problem)
    scores = Simulation(policy, table, workers=WORKERS, max_seconds=limit, target=targets[-1]).run().scores
    times = [next((when for when, score in scores if score >= target), limit) for target in targets]
    return WORKERS * np.array(times) / table.full_training


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).with_name("curves"))
    parser.add_argument("--seeds", type=int, default=60)
    options = parser.parse_args()
    print(f"| Table | Algorithm | {' | '.join(f'{share:.0%}' for share in SHARES)} |\n|---|---|{'--:|' * len(SHARES)}")
    with ProcessPoolExecutor() as pool:
        for path, algorithm in itertools.product(sorted(options.folder.glob("*.npz")), ("auto", "random")):
            each = list(pool.map(costs, itertools.repeat(algorithm), itertools.repeat(path), range(options.seeds)))
            means = np.exp(np.log(each).mean(axis=0))
            print(f"| {path.stem} | `{algorithm}` | {' | '.join(f'{mean:.1f}' for mean in means)} |")


if __name__ == "__main__":
    main()

"""Replays search algorithms on tables of learning curves, and prints what it costs each to reach a top-1% score.

python -m benchmarks.replay FOLDER_OF_NPZ_TABLES [--seeds 20] [--jobs 2]

Optuna is slow to replay and has never been the best peer, so it runs only where `--methods` names it.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.replay_clock import Simulation
from benchmarks.replay_peers import Asha, KerasTunerHyperband, Optuna, RandomSearch
from benchmarks.replay_tables import Table
from cnntune.worker.search.registry import make_policy

CAP = 60
"""In full trainings. A search that has not got there by then counts as this."""
PEERS = {
    "random search": RandomSearch,
    "ASHA": Asha,
    "KerasTuner Hyperband": KerasTunerHyperband,
    "Optuna TPE + Hyperband": partial(Optuna, pruner="hyperband"),
    "Optuna TPE + median": partial(Optuna, pruner="median"),
}
USUAL_METHODS = ["auto", "random search", "ASHA", "KerasTuner Hyperband"]
OURS = ["auto", "random", "bayesian", "hyperband", "genetic"]


def cost(method, path, seed, repeat_rows=False):
    table = Table(path, seed, repeat_rows)
    policy = PEERS[method](table) if method in PEERS else make_policy(method, table.problem)
    simulation = Simulation(policy, table, max_seconds=CAP * table.full_training, target=table.target).run()
    return simulation.now / table.full_training


def measure(runs, pool, cache):
    """Each run's cost. The peers' are kept in `cache`, if one is given."""
    known = {}
    if cache and cache.exists():
        known = {tuple(key): value for *key, value in map(json.loads, cache.read_text().splitlines())}
    missing = [run for run in runs if run not in known]
    for run, value in zip(missing, pool.map(cost, *zip(*missing, strict=True)), strict=True):
        known[run] = value
        if cache and run[0] in PEERS:
            with cache.open("a") as file:
                print(json.dumps([*run, value]), file=file)
    return known


def print_costs(costs, methods, paths, seeds):
    means = {
        method: [statistics.geometric_mean(costs[method, path, seed] for seed in seeds) for path in paths]
        for method in methods
    }
    overall = {method: statistics.geometric_mean(means[method]) for method in methods}
    print(f"Full trainings to a top-1% score: geometric mean of {len(seeds)} seeds, each capped at {CAP}.\n")
    print(f"| Table | {' | '.join(methods)} |\n|---|{'---:|' * len(methods)}")
    for index, path in enumerate(paths):
        print(f"| {Path(path).stem} | {' | '.join(f'{means[method][index]:.1f}' for method in methods)} |")
    print(f"| **All** | {' | '.join(f'**{overall[method]:.1f}**' for method in methods)} |")
    peers = [method for method in methods if method in PEERS]
    if peers and "auto" in methods:
        best = min(peers, key=overall.get)
        print(f"\n`auto` costs {overall[best] / overall['auto']:.2f}x less than the best peer, {best}.")


def describe_scaling(path):
    """Lines that say how `auto` does with many workers and many trials."""
    table = Table(path, 0)
    simulation = Simulation(make_policy("auto", table.problem), table, workers=16, max_trials=1_020).run()
    then, busy_then = simulation.last_start
    table = Table(path, 0)
    timed = Simulation(make_policy("auto", table.problem), table, workers=16, max_seconds=then).run()

    def busy_share(busy_seconds, run):
        return busy_seconds / (16 * then + sum(spent for _, spent in run.decision_seconds))

    overall = simulation.busy_seconds / (16 * simulation.now)
    lines = [
        f"\n`auto` with 16 workers on {Path(path).stem}, for {len(simulation.trials):,} trials:\n",
        f"- Workers are busy {busy_share(busy_then, simulation):.1%} of the time until the last trial starts.",
        f"- With the wind-down, in which only the best are trained to their end, it is {overall:.1%}.",
        f"- Under a time budget of that length, it is {busy_share(timed.busy_seconds, timed):.1%} to the end.",
    ]
    for count in (100, 1_000):
        seconds = [spent for trials, spent in simulation.decision_seconds if abs(trials - count) <= 15]
        median, longest = 1e3 * statistics.median(seconds), 1e3 * max(seconds)
        lines.append(f"- A decision at {count:,} trials takes {median:.0f} ms of CPU time (at most {longest:.0f} ms).")
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--methods", nargs="+", choices=[*OURS, *PEERS], default=USUAL_METHODS)
    parser.add_argument("--repeat-rows", action="store_true", help="let two points train the same row")
    parser.add_argument("--cache", type=Path, help="a file that keeps the peers' results for the next run")
    arguments = parser.parse_args()
    paths = sorted(map(str, arguments.folder.glob("*.npz")))
    if not paths:
        parser.error(f"{arguments.folder} holds no .npz tables")
    started = time.monotonic()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    runs = [
        (method, path, seed, arguments.repeat_rows) for seed in seeds for method in arguments.methods for path in paths
    ]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        # The longest piece of work goes first, so that no core waits for it at the end.
        scaling = pool.submit(describe_scaling, paths[-1]) if "auto" in arguments.methods else None
        known = measure(runs, pool, arguments.cache)
    print_costs({run[:3]: known[run] for run in runs}, arguments.methods, paths, seeds)
    if scaling:
        print(*scaling.result(), sep="\n")
    print(f"\nThis run took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()

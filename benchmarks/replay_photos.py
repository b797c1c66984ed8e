"""Replays `auto` on the recorded photo trials, each data set with a prior that was fitted without it.

    python -m benchmarks.replay_photos [--seeds 3]

A point's true error is interpolated: it is what the policy's own model of effects predicts from all of the set's
recorded trials. Its validation score has the noise of that set's validation split on top. So the replay shows how time
and workers are spent, and what noise costs. It cannot show an effect that the model lacks.
"""

import argparse
import math
from dataclasses import dataclass
from random import Random
from statistics import fmean

from benchmarks.fit_prior import believing, fitted_means, read_tables
from benchmarks.record_photos import default_plan
from benchmarks.replay_backbones import SimulatedPhotos
from cnntune.worker.search.pretrained.candidates import Candidates, from_scratch

SETTINGS = [(2, 1, 1), (2, 1, 3), (2, 1, 10), (8, 50, 1), (8, 50, 3)]
"""Workers, the speed of each, and minutes."""


@dataclass(kw_only=True)
class RecordedPhotos(SimulatedPhotos):
    table: object
    truth: object

    def make_plan(self):
        plan = default_plan(self.table.info, max_minutes=self.minutes, seed=self.seed)
        self._candidates = Candidates(plan)
        return plan

    def true_error(self, params):
        return min(math.exp(self.truth.of([self._candidate(params)]).mean[0]), 0.95)

    def validation_error(self, params):
        """Heads on the same features make nearly the same mistakes, so they share their noise."""
        candidate = self._candidate(params)
        alike = candidate.features if candidate.is_solved else params
        noise = self.truth.of([candidate]).noise[0]
        return self.true_error(params) * Random(f"{self.seed}{alike}").lognormvariate(0, noise)

    def _candidate(self, params):
        return self._candidates.at(params) or from_scratch(1.0)


def replay(table, truth, workers, speed, minutes, seed):
    """The winner's true accuracy, the workers' busy share, and the number of trials."""
    world = RecordedPhotos(table=table, truth=truth, workers=workers, speed=speed, minutes=minutes, seed=seed)
    ended = world.search()
    return 1 - world.true_error(world.winner().params), ended.busy_seconds / (workers * 60 * minutes), len(ended.trials)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, tables = range(parser.parse_args().seeds), read_tables()
    print("| Data | Workers | Speed | Minutes | Accuracy | Busy | Trials |\n|---|--:|--:|--:|--:|--:|--:|")
    for table in tables:
        truth = table.forecast()
        with believing(fitted_means([other for other in tables if other is not table])):
            for setting in SETTINGS:
                runs = [replay(table, truth, *setting, seed) for seed in seeds]
                accuracy, busy, trials = map(fmean, zip(*runs, strict=True))
                cells = table.name, *setting, f"{accuracy:.3f}", f"{busy:.0%}", f"{trials:.0f}"
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()

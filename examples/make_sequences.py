"""Writes class folders of sequences for sequences.yaml: noisy features that swing at a pace set by the class."""

import argparse
from pathlib import Path

import numpy as np

PERIODS = {"fast": 5, "medium": 9, "slow": 16}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=200, help="for each class")
    parser.add_argument("--features", type=int, default=32)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    strengths = random.normal(scale=0.4, size=arguments.features)
    for name, period in PERIODS.items():
        (arguments.folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(arguments.samples):
            steps = np.arange(random.integers(40, 121))
            swing = np.sin(2 * np.pi * (steps / (period * random.uniform(0.8, 1.2)) + random.random()))
            sequence = np.outer(swing, strengths) + random.normal(size=(len(steps), arguments.features))
            np.save(arguments.folder / name / f"{index:04}.npy", sequence.astype(np.float32))


if __name__ == "__main__":
    main()

"""Writes a table for sensors.yaml: an accelerometer's readings at 50 Hz, while several people stand, walk and run."""

import argparse
import csv
from pathlib import Path

import numpy as np

GAITS = {"stand": (0.3, 0.2), "walk": (1.8, 1.0), "run": (2.8, 1.6)}  # strides a second, and their force


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--people", type=int, default=10)
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    with arguments.table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["subject", "time", "activity", "x", "y", "z"])
        for person in range(arguments.people):
            pace, tilt = random.uniform(0.85, 1.15), random.normal(1, 0.2, 3)
            for turn, (activity, (rate, force)) in enumerate(GAITS.items()):
                times = np.arange(turn * 1000, turn * 1000 + 1000) / 50
                swing = force * np.sin(2 * np.pi * rate * pace * times[:, None] + [0, 1, 2]) * tilt
                readings = (swing + random.normal([0, 9.8, 0], 0.8, (1000, 3))).round(3)
                writer.writerows([person, time, activity, *row] for time, row in zip(times, readings, strict=True))


if __name__ == "__main__":
    main()

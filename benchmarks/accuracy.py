"""Test accuracy with no spec: `cnntune run DATA --minutes M`, once for each data set.

python benchmarks/accuracy.py DATA:MINUTES [DATA:MINUTES ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(data, minutes, folder):
    command = [sys.executable, "-m", "cnntune", "run", data, "--minutes", minutes]
    started = time.monotonic()
    subprocess.run([*command, "--home", folder / "home", "--out", folder], check=True, stdout=sys.stderr)
    wall = time.monotonic() - started
    search = json.loads((folder / "search.json").read_text())
    test, (low, high) = search["test"], search["test"]["interval"]
    cells = [search["name"], minutes, f"{wall / 60:.1f}", search["trial_count"], f"{search['best']['score']:.3f}"]
    return [*cells, f"{test['score']:.3f} ({low:.3f} to {high:.3f}; {test['samples']:,} samples)"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="DATA:MINUTES")
    runs = parser.parse_args().runs
    print("| Data | Budget, minutes | Wall clock, minutes | Trials | Validation | Test (95% interval) |")
    print("|---|--:|--:|--:|--:|---|")
    for run in runs:
        with tempfile.TemporaryDirectory() as folder:
            print("|", " | ".join(map(str, measure(*run.rsplit(":", 1), Path(folder)))), "|", flush=True)


if __name__ == "__main__":
    main()

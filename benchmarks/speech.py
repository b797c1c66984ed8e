"""Test accuracy on two speakers who are in no training sample: `cnntune run MANIFEST --minutes 2`, with no spec.

    python -m benchmarks.speech DIGITS [--clips 50 500] [--unheard george theo]

DIGITS is the folder of the Free Spoken Digit Dataset, with `manifest-with-speakers.csv`.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from cnntune.runtime.weights import fetch

DIGITS = 10


def write_manifest(source, folder, clips, unheard):
    """Each other speaker gives the first takes of each digit."""
    (folder / "recordings").mkdir()
    taken = Counter()
    with (source / "manifest-with-speakers.csv").open() as given, (folder / "manifest.csv").open("w") as made:
        writer = csv.DictWriter(made, ["path", "label", "speaker", "split"])
        writer.writeheader()
        for row in csv.DictReader(given):
            taken[row["speaker"], row["label"]] += 1
            if row["speaker"] in unheard or taken[row["speaker"], row["label"]] <= clips // DIGITS:
                shutil.copyfile(source / row["path"], folder / row["path"])
                writer.writerow(row | {"split": "test" if row["speaker"] in unheard else "train"})
    return folder / "manifest.csv"


def measure(manifest, out, minutes):
    command = [sys.executable, "-m", "cnntune", "run", manifest, "--minutes", str(minutes), "--out", out]
    started = time.monotonic()
    subprocess.run([*command, "--home", out / "home"], check=True, stdout=sys.stderr)
    seconds, search = time.monotonic() - started, json.loads((out / "search.json").read_text())
    [winner] = (each["text"] for each in search["test"]["verdict"] if each["text"].startswith("The winner is"))
    return f"{search['test']['score']:.3f}", f"{seconds:.0f} s", winner


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("digits", type=Path)
    parser.add_argument("--clips", type=int, nargs="+", default=[50, 500], help="of each speaker who is heard")
    parser.add_argument("--unheard", nargs="+", default=["george", "theo"])
    parser.add_argument("--minutes", type=float, default=2)
    options = parser.parse_args()
    for name in ("whisper_tiny", "whisper_base", "mobilenet_v3_large", "convnext_tiny"):
        fetch(name)
    print("| Clips of each speaker | Test accuracy | Ends after | Winner |\n|--:|--:|--:|---|")
    for clips in options.clips:
        with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as out:
            manifest = write_manifest(options.digits, Path(data), clips, options.unheard)
            print(f"| {clips} |", " | ".join(measure(manifest, Path(out), options.minutes)), "|", flush=True)


if __name__ == "__main__":
    main()

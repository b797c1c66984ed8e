"""Going on from an earlier search with a tenth more photos, beside a fresh search on all of them.

    python -m benchmarks.going_on DATA [DATA ...] [--minutes 3] [--more-minutes 0.4]

DATA is a folder of class folders, with or without sides above them. The earlier search lacks every eleventh photo. The
fresh one has its own home, and the very split of the one that goes on, so the two are scored on the same photos.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(data, folder, name, minutes, *more, home="home"):
    command = [sys.executable, "-m", "cnntune", "run", data, "--minutes", str(minutes), *more]
    started = time.time()
    subprocess.run([*command, "--home", folder / home, "--out", folder / name], check=True, stdout=sys.stderr)
    return json.loads((folder / name / "search.json").read_text())["test"], time.time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--more-minutes", type=float, default=0.4)
    options = parser.parse_args()
    print("| Data | Going on | Ends after | Fresh | Ends after | On the old test photos: new | Old |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for data in options.data:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            shutil.copytree(data, fewer := folder / "fewer", copy_function=shutil.copyfile)
            for file in sorted(each for each in fewer.rglob("*") if each.suffix in (".jpg", ".png"))[::11]:
                file.unlink()
            run(fewer, folder, "earlier", options.minutes)
            test, seconds = run(data, folder, "later", options.more_minutes, "--from", folder / "earlier")
            same_split = ["--set", f"sides_from={folder / 'later' / 'handover.npz'}"]
            fresh, fresh_seconds = run(data, folder, "fresh", options.minutes, *same_split, home="other")
        paired = f"{test['comparison']['score']:.3f} | {test['comparison']['other_score']:.3f}"
        scores = f"{test['score']:.3f} | {seconds:.0f} s | {fresh['score']:.3f} | {fresh_seconds:.0f} s"
        print(f"| {data.name} | {scores} | {paired} |", flush=True)


if __name__ == "__main__":
    main()

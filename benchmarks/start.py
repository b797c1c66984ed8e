"""The timeline from `cnntune run` to its first score, beside a bare `import tensorflow`.

    python -m benchmarks.start --fashion FOLDER --flowers FOLDER [--repeats 5] [--plot start.png]

Each run has a new home, and is interrupted at its first score. The times are read from its database and its log.
"""

import argparse
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from statistics import median

from benchmarks.race import Track

CNNTUNE = Path(sys.executable).with_name("cnntune")
MILESTONES = {
    "Data uploaded": "SELECT min(created_at) FROM datasets",
    "Search stored": "SELECT min(created_at) FROM searches",
    "Trainer ready": None,
    "First trial": "SELECT min(started_at) FROM searches",
    "First score": "SELECT min(finished_at) FROM epochs",
}
PATIENCE_SECONDS = 120


def bare_import():
    started = time.time()
    # Without the interpreter's clean-up, which a run does not wait for either.
    subprocess.run([sys.executable, "-c", "import os, tensorflow; os._exit(0)"], capture_output=True, check=True)
    return time.time() - started


def ask(home, query):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{home}/cnntune.db?mode=ro", uri=True)) as database:
        return database.execute(query).fetchone()[0]
    return None


def first_ready(home):
    lines = (line for line in (home / "cnntune.log").read_text().splitlines() if line.startswith("{"))
    ready = (entry["time"] for entry in map(json.loads, lines) if entry["message"].startswith("Ready"))
    return datetime.fromisoformat(min(ready)).timestamp()


def timeline(arguments):
    """The seconds from the command to each milestone."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder) / "home"
        command = [CNNTUNE, "run", *arguments, "--minutes", "2", "--home", home, "--out", Path(folder) / "out"]
        environment = os.environ | {"CNNTUNE_LOG_FORMAT": "json"}
        started = time.time()
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
            while not ask(home, MILESTONES["First score"]):
                if run.poll() is not None or time.time() > started + PATIENCE_SECONDS:
                    run.kill()
                    sys.exit(f"No score came:\n{run.stderr.read().decode()[-3000:]}")
                time.sleep(0.2)
            run.send_signal(signal.SIGINT)
            run.communicate()
        return {
            name: (ask(home, query) if query else first_ready(home)) - started for name, query in MILESTONES.items()
        }


def cases(options, folder):
    found = {"8x8 digits, with no spec": ["builtin:digits"]}
    for title, name, source in (
        ("Fashion-MNIST, 6,000 images", "fashion-6000", options.fashion),
        ("Flowers at 32x32", "flowers", options.flowers),
        ("Fashion-MNIST, all 70,000", "fashion", options.fashion),
    ):
        if source:
            track = Track(name, source, folder)
            found[title] = [track.spec, "--dataset", track.data]
    if options.flowers:
        found["Flowers as photos, with no spec"] = [options.flowers]
    return {title: arguments for title, arguments in found.items() if options.only in title}


def draw(medians, bare, file):
    from matplotlib import pyplot as plt

    figure, axes = plt.subplots(figsize=(9, 0.55 * len(medians) + 1.4), layout="constrained")
    rows = list(medians)[::-1]
    axes.hlines(rows, 0, [medians[row]["First score"] for row in rows], color="0.8", zorder=0)
    for name, marker in zip(MILESTONES, "os^D*", strict=True):
        axes.scatter([medians[row][name] for row in rows], rows, marker=marker, s=70, label=name)
    axes.axvline(bare, color="0.4", linestyle=":", label="import tensorflow")
    axes.set(xlabel="Seconds after the command", xlim=(0, None))
    axes.margins(y=0.15)
    figure.legend(loc="outside upper center", ncols=6, frameon=False, handletextpad=0.2, columnspacing=1)
    figure.savefig(file, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fashion", type=Path, help="Fashion-MNIST's folder")
    parser.add_argument("--flowers", type=Path, help="a folder of photos, with one subfolder for each class")
    parser.add_argument("--only", default="", help="a part of the titles of the rows to measure")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--plot", type=Path, help="the PNG file to draw")
    options = parser.parse_args()
    runs, imports = {}, []
    with tempfile.TemporaryDirectory() as folder:
        measured = cases(options, Path(folder))
        for _ in range(options.repeats):
            imports.append(bare_import())
            for title, arguments in measured.items():
                runs.setdefault(title, []).append(timeline(arguments))
    medians = {title: {name: median(run[name] for run in runs[title]) for name in MILESTONES} for title in runs}
    print(f"A bare `import tensorflow` takes {median(imports):.1f} s.\n")
    print(f"| Data | {' | '.join(MILESTONES)} | Times the import |\n|---|{'--:|' * (len(MILESTONES) + 1)}")
    for title, times in medians.items():
        ratio = median(run["First score"] / bare for run, bare in zip(runs[title], imports, strict=True))
        print(f"| {title} | {' | '.join(f'{seconds:.1f}' for seconds in times.values())} | {ratio:.2f} |")
    if options.plot:
        draw(medians, median(imports), options.plot)


if __name__ == "__main__":
    main()

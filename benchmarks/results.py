"""Results files: a line of JSON for each run, so that an interrupted benchmark goes on where it stopped."""

import json


def read_runs(path):
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def has_run(path, key):
    return any(key.items() <= run.items() for run in read_runs(path))


def add_run(path, run):
    with path.open("a") as file:
        print(json.dumps(run), file=file)

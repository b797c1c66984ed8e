"""Records real trials on photos, as the tables that `fit_prior.py` and `replay_photos.py` read.

    python -m benchmarks.record_photos DATA [DATA ...]

It searches a list of points of the default space, most of which differ from the first in one thing, and adds them to
`photo_trials/NAME.jsonl`. A table's first line describes the data, and each other line is a trial. `photos.py --record`
adds the trials of its searches too.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from cnntune.dataset.importing import import_dataset
from cnntune.spec.defaults.completion import complete_spec
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo, ImportOptions
from cnntune.spec.sections.search import parse_spec

TABLES = Path(__file__).with_name("photo_trials")
QUICK = "mobilenet_v3_large"
BASE = {"origin": "pretrained", QUICK: 128, "convnext_tiny": 0, "dinov2_small": 0, "fine_tune": 0, "zoom": 1}
BASE |= {"fit": "stretch", "pooling": "mean", "shrinkage": 0.6, "share": 1, "flips": "none", "average_flips": True}
TUNED = {"fine_tune": 6, "tuning_epochs": 3, "tuning_rate": 2e-3, "tuning_crop": 0}
CHANGES = [
    {},
    {QUICK: 0, "dinov2_small": 98},
    {QUICK: 0, "convnext_tiny": 96},
    TUNED | {"flips": "horizontal_and_vertical"},
    TUNED,
    TUNED | {"fine_tune": 3, "tuning_epochs": 2},
    TUNED | {"tuning_epochs": 2, "tuning_rate": 1e-3},
    *({QUICK: side} for side in (224, 96, 64)),
    *({"zoom": zoom} for zoom in (1.5, 2)),
    {"fit": "crop"},
    {"pooling": "covariance"},
    *(
        {"flips": flips, "average_flips": is_averaged}
        for flips in ("horizontal", "horizontal_and_vertical")
        for is_averaged in (True, False)
    ),
    *({"shrinkage": shrinkage} for shrinkage in (0.1, 3.0)),
    {"share": 0.25},
    {"convnext_tiny": 96},
    {"convnext_tiny": 96, "dinov2_small": 98},
]
MOST_HEADS = 3
DESCRIBING = {"kind", "task", "samples", "classes", "outputs", "shape", "dtype", "own_split", "photo_aspect"}


def default_plan(info, **search):
    return SearchPlan(complete_spec(parse_spec({"dataset": "data", "search": search}), info, seed=0), info)


def read_table(path):
    """The data's description, and each trial with the spec that trains it."""
    info, *trials = map(json.loads, path.read_text().splitlines())
    return DatasetInfo.model_validate(info), trials


def add_trials(name, search):
    """`search` is a `search.json`. Only pretrained trials that ran to their end are kept."""
    info, known = read_table(path := TABLES / f"{name}.jsonl")
    plan, specs = SearchPlan(parse_spec(search["spec"]), info), [trial["spec"] for trial in known]
    with path.open("a") as table:
        for trial in search["trials"]:
            fixed = plan.fixed_spec(trial["params"])
            spec = {"model": fixed["model"], "training": fixed["training"]}
            if trial["state"] == "completed" and "backbone" in spec["model"] and _is_news(spec, specs):
                specs.append(spec)
                measured = {"score": round(trial["score"], 4), "seconds": round(trial["seconds"], 1)}
                print(json.dumps(measured | {"spec": spec}), file=table)


def _is_news(spec, known):
    """A search tries many shrinkages on its best features, and a few of them say as much as all."""

    def but_for_shrinkage(spec):
        return spec["model"]["backbone"], spec["model"].get("head", {}) | {"shrinkage": None}, spec["training"]

    return spec not in known and list(map(but_for_shrinkage, known)).count(but_for_shrinkage(spec)) < MOST_HEADS


def record(data):
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = Path(scratch), TABLES / f"{data.name}.jsonl"
        info = import_dataset(data, ImportOptions(image_size=224), folder / "packed")
        if not path.exists():
            path.write_text(info.model_dump_json(include=DESCRIBING) + "\n")
        values = {parameter.name: parameter for parameter in default_plan(info).space.parameters}
        possible = [each for each in CHANGES if all(key in values and values[key].allows(each[key]) for key in each)]
        points = [{key: value for key, value in (BASE | each).items() if key in values} for each in possible]
        spec = {"dataset": str(data.resolve()), "search": {"start_with": points, "max_trials": len(points), "seed": 0}}
        (folder / "spec.json").write_text(json.dumps(spec))
        command = ["run", folder / "spec.json", "--out", folder / "out", "--home", folder / "home"]
        subprocess.run([sys.executable, "-m", "cnntune", *command], check=True)
        add_trials(data.name, json.loads((folder / "out" / "search.json").read_text()))


if __name__ == "__main__":
    TABLES.mkdir(exist_ok=True)
    for argument in sys.argv[1:]:
        record(Path(argument))

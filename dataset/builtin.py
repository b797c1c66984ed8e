"""The data sets that `builtin:NAME` names."""

import gzip
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cnntune.dataset.arrayfiles import ArrayFile
from cnntune.dataset.job import Array, Job
from cnntune.dataset.trees import Opener
from cnntune.spec.errors import InputError, SetupError, suggest

NAMES = ("digits", "mnist", "fashion_mnist", "cifar10")


def builtin_arrays(name: str, job: Job, stack: object) -> dict[str, Opener]:
    if name != "digits":
        raise InputError(f"There is no built-in data set {name!r}. {suggest(name, NAMES)}", "dataset.source")
    return _in_memory(_digits())


def _in_memory(arrays: dict[str, Array]) -> dict[str, Opener]:
    return {name: ArrayFile.holding(name, values).opener for name, values in arrays.items()}


def _digits() -> dict[str, Array]:
    """Reads scikit-learn's file without importing scikit-learn, which takes far longer."""
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise SetupError("builtin:digits comes with scikit-learn. Install cnntune[server].")
    with gzip.open(Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz", "rt") as file:
        table = np.loadtxt(file, delimiter=",")
    return {"x": (table[:, :-1] * (255 / 16)).round().astype(np.uint8).reshape(-1, 8, 8), "y": table[:, -1]}

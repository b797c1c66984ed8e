"""The data sets that `builtin:NAME` names."""

import gzip
import pickletools
import tarfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import numpy as np

from cnntune.dataset.context import Array, ImportContext
from cnntune.dataset.files.arrayfiles import ArrayFile
from cnntune.dataset.files.streams import READ_ERRORS, Opener, file_opener
from cnntune.dataset.files.trees import zip_tree
from cnntune.spec.errors import InputError, SetupError, suggest

NAMES = ("digits", "mnist", "fashion_mnist", "cifar10")
_CLASS_NAMES = {
    "fashion_mnist": "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot",
    "cifar10": "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck",
}


def builtin_arrays(name: str, context: ImportContext, stack: ExitStack) -> dict[str, Opener]:
    """The array files of a built-in data set, which is downloaded if need be."""
    name = name.lower().replace("-", "_")
    if name not in NAMES:
        raise InputError(f"There is no built-in data set {name!r}. {suggest(name, NAMES)}", "dataset.source")
    if name == "digits":
        return _in_memory(_digits())
    from cnntune.dataset.files.downloads import fetch

    paths = fetch(name)
    try:
        return _open(name, paths, context, stack)
    except (*READ_ERRORS, ValueError) as error:
        raise InputError(f"{paths[0]} is damaged ({error}). Delete it, and it will be downloaded again.") from error


def _open(name: str, paths: list[Path], context: ImportContext, stack: ExitStack) -> dict[str, Opener]:
    if name == "mnist":
        return zip_tree(stack.enter_context(paths[0].open("rb")), context.limits).files
    names = _in_memory({"class_names": np.array(_CLASS_NAMES[name].split(","))})
    if name == "cifar10":
        return names | _in_memory(_cifar10(paths[0]))
    return names | {path.name: file_opener(path) for path in paths}


def _in_memory(arrays: dict[str, Array]) -> dict[str, Opener]:
    return {name: ArrayFile.holding(name, values).opener for name, values in arrays.items()}


def _digits() -> dict[str, Array]:
    """Reads scikit-learn's file without importing scikit-learn, which takes far longer."""
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise SetupError("builtin:digits comes with scikit-learn. Install cnntune[server].")
    with gzip.open(Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz", "rt") as file:
        table = np.loadtxt(file, delimiter=",")
    # Each row has 64 grey levels from 0 to 16, and then the digit.
    pixels = (table[:, :-1] * (255 / 16)).round().astype(np.uint8)
    return {"x": pixels.reshape(-1, 8, 8), "y": table[:, -1]}


def _cifar10(path: Path) -> dict[str, Array]:
    batches = {}
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            if "_batch" in member.name and (file := archive.extractfile(member)):
                batches[member.name] = _cifar_batch(file)
    arrays: dict[str, Array] = {}
    for side, word in (("train", "data_batch"), ("test", "test_batch")):
        pixels, labels = zip(*(batches[name] for name in sorted(batches) if word in name), strict=True)
        arrays |= {f"x_{side}": np.ascontiguousarray(np.concatenate(pixels)), f"y_{side}": np.concatenate(labels)}
    return arrays


def _cifar_batch(file: IO[bytes]) -> tuple[Array, Array]:
    """The pictures and labels in a pickled batch. Its constants are picked out of the instructions, and none is run.

    The pixels are the longest string, and the labels are the small integers that follow the string "labels".
    """
    pixels = last_string = b""
    labels = []
    for instruction, value, _ in pickletools.genops(file.read()):
        if instruction.name == "BININT1" and last_string == b"labels":
            labels.append(value)
        elif isinstance(value, str | bytes):
            last_string = value.encode("latin-1") if isinstance(value, str) else value
            pixels = max(pixels, last_string, key=len)
    return np.frombuffer(pixels, np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), np.array(labels)

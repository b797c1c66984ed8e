"""`handover.npz`: all that a later search needs of an earlier one, in one file that holds no sample and no code."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from cnntune.dataset.context import Array
from cnntune.spec.base import Params, Payload
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.wire.corrections import Correction

FORMAT = 1
_WEIGHTS = "weights/"
_ARRAYS = ("digests", "sides", "test_rows", "test_outputs")


class Summary(Payload):
    """The part of a handover that is stored as JSON."""

    format: int = FORMAT
    search_id: str
    spec: dict[str, Any]
    data: DatasetInfo
    winner: Params
    thresholds: dict[str, float]
    corrections: list[Correction]
    paths: list[str]
    """Each sample's file or row."""


@dataclass(frozen=True)
class Handover:
    """An earlier search's spec, split, winner and weights, from which a later search continues."""

    summary: Summary
    digests: Array
    """Each sample's hash."""
    sides: Array
    """Each sample's side, as `layout` numbers them."""
    test_rows: Array
    test_outputs: Array
    """What the delivered model gave for the samples at `test_rows`. Both may be empty."""
    weights: dict[str, Array]
    """The winning trial's weights, by name."""

    def write(self, path: Path) -> None:
        """Writes the file. It has no time stamps, so one search always gives the same bytes and the same checksum."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {_WEIGHTS + name: array for name, array in self.weights.items()}
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(zipfile.ZipInfo("summary.json"), self.summary.model_dump_json())
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls._read(path)
        except (zipfile.BadZipFile, ValidationError, KeyError, TypeError, ValueError, EOFError):
            raise InputError("The handover.npz is damaged, or not cnntune's. Download the results again.") from None

    @classmethod
    def _read(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as stored:
            if any(member.compress_type != zipfile.ZIP_STORED for member in stored.zip.infolist()):
                raise ValueError("A compressed member could be of any size.")
            document = json.loads(stored["summary.json"])
            if document["format"] > FORMAT:
                raise InputError("These results were written by a newer cnntune. Upgrade to go on from them.")
            weights = {name.removeprefix(_WEIGHTS): stored[name] for name in stored if name.startswith(_WEIGHTS)}
            arrays = {name: stored[name] for name in _ARRAYS}
            return cls(summary=Summary.model_validate(document), weights=weights, **arrays)


def places_in(known: Array, wanted: Array) -> Array:
    """For each of the `wanted` values, its first place among the `known`, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = np.argsort(known, kind="stable")
    ranks = np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)
    found = order[ranks]
    return np.where(known[found] == wanted, found, -1)

"""Remembers timings on disk, so that each is taken only once on a device."""

import hashlib
import json
import math
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import keras
import tensorflow as tf

from cnntune.worker.training.device import Device
from cnntune.worker.training.engines.base import TrialSetup


class Measurements:
    """The timings of one subject on one device. Each has a file of its own, so trainers need no lock.

    A timing is filed under the `repr` of the subject and of its `key`. One that is lost or damaged is taken again.
    """

    def __init__(self, cache: Path, device: Device, *subject: object) -> None:
        self._folder = cache / "measurements-3"
        self._subject = [device.name, device.onednn, tf.__version__, keras.__version__, *subject]

    @classmethod
    def of(cls, setup: TrialSetup) -> Self:
        """The timings of models with the trial's traits, and its size to the nearest power of two."""
        size = [round(math.log2(amount + 1)) for amount in setup.size]
        return cls(setup.workspace.cache, setup.feed.device, size, setup.speed_traits)

    def known(self, key: object) -> float | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return float(json.loads(self._file(key).read_text())["seconds"])
        return None

    def recall(self, key: object, measure: Callable[[], float]) -> float:
        """The known timing or, if there is none, what `measure` gives, which is then kept."""
        seconds = self.known(key)
        if seconds is None:
            seconds = measure()
            self.keep(key, seconds)
        return seconds

    def keep(self, key: object, seconds: float) -> None:
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            draft = self._file(key).with_suffix(f".{uuid.uuid4().hex}")
            draft.write_text(json.dumps({"subject": repr([*self._subject, key]), "seconds": seconds}))
            draft.replace(self._file(key))

    def _file(self, key: object) -> Path:
        digest = hashlib.sha256(repr([*self._subject, key]).encode()).hexdigest()
        return self._folder / f"{digest[:24]}.json"

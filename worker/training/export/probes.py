"""Made-up samples on which two forms of a model are compared."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnntune.spec.sections.dataset import DatasetInfo

_WAVES = 4


def probe_samples(info: DatasetInfo, count: int) -> NDArray[np.float32]:
    """Waves and noise in the data's range. Noise alone looks much the same to a network each time.

    Delivered models store their outputs on these samples, so no number in this file may ever change. That is also why
    it uses RandomState, whose stream NumPy keeps the same.
    """
    random = np.random.RandomState(0)
    samples = np.stack([_pattern(info.input_shape, random) for _ in range(count)])
    if info.audio:
        samples = np.clip(samples * 0.2, -1, 1)
    elif info.dtype == "uint8":
        samples = np.clip(np.round(samples * 60 + 120), 0, 255)
    elif len(info.mean) == len(info.variance) == info.shape[-1]:
        samples = samples * np.sqrt(info.variance) + info.mean
    return samples.astype(np.float32)


def _pattern(shape: tuple[int, ...], random: np.random.RandomState) -> NDArray[Any]:
    places = np.indices(shape, sparse=True)
    pattern = random.normal(random.uniform(-0.5, 0.5), random.uniform(0.02, 0.5), shape)
    for _ in range(_WAVES):
        # Along each axis, a wave has between 1 and size / 2 cycles.
        phase = sum(place * (size / 2) ** random.uniform() / size for place, size in zip(places, shape, strict=True))
        pattern += random.uniform() * np.sin(2 * np.pi * (phase + random.uniform()))
    return pattern

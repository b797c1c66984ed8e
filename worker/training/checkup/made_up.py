"""Data and pretrained weights that need no download, and are the same in every process."""

import math
from pathlib import Path

import numpy as np
import soundfile
from safetensors.numpy import save_file

from cnntune.dataset.importing import import_dataset
from cnntune.spec.backbones.shortening import FEWEST_BLOCKS
from cnntune.spec.backbones.tensor_shapes import Wanted, tensor_shapes
from cnntune.spec.sections.audio import WHISPER_RATE
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.worker.training.tasks.base import Array

_SAMPLES = 40
_CLASSES = np.arange(_SAMPLES) % 2
_POSITIONS = 64
"""A transformer's stored positions. A picture's must make a square."""


def pictures(folder: Path, *, tagged: bool = False) -> Path:
    """Packs noise in two classes, or with two tags. Their brightnesses overlap, so that no loss comes near zero."""
    random = np.random.default_rng(0)
    brightness = 30 * _CLASSES + random.integers(90, size=_SAMPLES)
    x = random.integers(128, size=(_SAMPLES, 24, 24, 3)) + brightness[:, None, None, None]
    y = _CLASSES
    if tagged:
        y = np.stack([_CLASSES, np.arange(_SAMPLES) // 2 % 2], axis=1)
    folder.mkdir()
    np.savez(folder / "noise.npz", x=x.astype(np.uint8), y=y)
    import_dataset(folder / "noise.npz", ImportOptions(group_by="none"), folder / "packed")
    return folder / "packed"


def clips(folder: Path) -> Path:
    """Packs noisy tones of a quarter of a second as waveforms. The two classes' pitches overlap."""
    random = np.random.default_rng(0)
    seconds = np.arange(WHISPER_RATE // 4) / WHISPER_RATE
    for index, label in enumerate(_CLASSES):
        pitch = 300 * label + random.uniform(500, 1500)
        wave = np.sin(2 * np.pi * pitch * seconds) / 4 + random.normal(0, 0.05, len(seconds))
        file = folder / "clips" / ("low", "high")[label] / f"{index}.wav"
        file.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(file, wave, WHISPER_RATE)
    options = {"audio": {"features": "raw", "sample_rate": WHISPER_RATE}, "group_by": "none"}
    import_dataset(folder / "clips", ImportOptions.model_validate(options), folder / "packed")
    return folder / "packed"


def weights(folder: Path, name: str) -> Path:
    """A file of random weights for a backbone's first `FEWEST_BLOCKS` blocks, as its publisher would lay them out."""
    file = folder / f"{name}.safetensors"
    if not file.exists():
        random = np.random.default_rng(0)
        shapes = tensor_shapes(name, FEWEST_BLOCKS)
        save_file({key: _tensor(key, wanted, random) for key, wanted in shapes.items()}, file)
    return file


def _tensor(key: str, wanted: Wanted, random: np.random.Generator) -> Array:
    """Values that keep a layer's output about as large as its input."""
    # Positions with three axes have one more, for the class token.
    positions = _POSITIONS + int(len(wanted) == 3)
    shape = [length or positions for length in wanted]
    if len(shape) > 1:
        return random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
    if key.endswith(("bias", "running_mean")):
        return random.standard_normal(shape, np.float32) / 10
    return np.ones(shape, np.float32)

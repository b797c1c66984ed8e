"""Writes small data sets."""

import numpy as np
import soundfile
from PIL import Image


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_image(path, level, size=(6, 6), format=None):
    Image.new("RGB", size, (level, level, level)).save(place(path), format)


def write_classes(folder, classes=("cat", "dog"), each=5, first_level=0):
    """Each image has a grey level of its own, counting up."""
    for number, name in enumerate(classes):
        for index in range(each):
            write_image(folder / name / f"{index}.png", first_level + number * each + index)
    return folder


def write_tone(path, hertz=440, rate=16000, seconds=0.5, channels=1, **encoding):
    tone = 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)
    soundfile.write(place(path), np.stack([tone] * channels, axis=1), rate, **encoding)
    return tone


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def levels(packed):
    return packed.x[:, 0, 0, 0].tolist()


def skipped(packed):
    return {file.path: file.reason for file in packed.info.skipped}


def warnings(packed):
    return " ".join(packed.info.warnings)


def contents(packed):
    return {path.name: path.read_bytes() for path in packed.folder.iterdir()}


def sources(packed, indices=None):
    return [packed.source(index) for index in (range(packed.info.samples) if indices is None else indices)]

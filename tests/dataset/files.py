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


def scenery(subject, shot=0, side=48):
    """Smooth hills that tell the subject, with a little noise that tells the shot."""
    hills = Image.fromarray(np.random.default_rng([1, subject]).integers(30, 226, (7, 7, 3), np.uint8))
    pixels = np.asarray(hills.resize((side, side), Image.Resampling.BICUBIC))
    grain = np.random.default_rng([2, subject, shot]).normal(0, 3, pixels.shape)
    return Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))


def likeness(subject, shot, side=48):
    """Another picture of one subject: half of it is the subject's, so it is alike but no copy."""
    return Image.blend(scenery(subject, side=side), scenery(10_000 + 100 * subject + shot, side=side), 0.45)

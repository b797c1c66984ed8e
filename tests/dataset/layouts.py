"""Builds a data set from its files' names, and reads back what each file became."""

import io
from collections import defaultdict

import pytest
from PIL import Image

from cnntune.spec.errors import InputError
from tests.dataset.files import place, sources

SIDES = ("train", "validation", "test")


def png(number):
    """A picture that no other number gives."""
    file = io.BytesIO()
    Image.new("RGB", (2, 2), (number % 256, number // 256, 7)).save(file, "PNG")
    return file.getvalue()


def build(folder, images, **tables):
    """Tables are keyed by their paths."""
    for number, name in enumerate(images):
        place(folder / name).write_bytes(png(number))
    for name, lines in tables.items():
        place(folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return folder


def labels(packed):
    """Each source's class, or its set of tags."""
    names = list(packed.info.classes)
    if packed.y.ndim == 1:
        return dict(zip(sources(packed), (names[index] for index in packed.y), strict=True))
    tags = ({name for name, present in zip(names, row, strict=True) if present} for row in packed.y)
    return dict(zip(sources(packed), tags, strict=True))


def sides(packed, seed=0):
    split = packed.split(0.2, 0.1, seed)
    return {source: side for side, rows in zip(SIDES, split, strict=True) for source in sources(packed, rows)}


def on(packed, side):
    return {source for source, own in sides(packed).items() if own == side}


def question(pack, source, **options):
    """The options of each answer, by its label."""
    with pytest.raises(InputError) as refusal:
        pack(source, **options)
    assert refusal.value.choices, refusal.value
    return {choice.label: choice.options for choice in refusal.value.choices}


def answer(pack, source, start, **options):
    """The options of the one answer whose label starts so."""
    [chosen] = [own for label, own in question(pack, source, **options).items() if label.startswith(start)]
    return options | chosen


def divided(packed, key):
    """The values of `key(source)` that lie on several sides."""
    found = defaultdict(set)
    for seed in range(3):
        for source, side in sides(packed, seed).items():
            found[seed, key(source)].add(side)
    return {value for (_, value), own in found.items() if len(own) > 1}

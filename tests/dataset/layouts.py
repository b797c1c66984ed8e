"""Builds a data set from its files' names, and reads back what each file became."""

import io

from PIL import Image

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

"""Writes pictures for tagged.yaml: each shows any of four shapes, and a table lists them as its tags."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHAPES = {
    "disc": lambda pen, x, y: pen.ellipse((x, y, x + 10, y + 10), fill="orange"),
    "frame": lambda pen, x, y: pen.rectangle((x, y, x + 10, y + 10), outline="white", width=2),
    "slash": lambda pen, x, y: pen.line((x, y + 10, x + 10, y), fill="cyan", width=2),
    "wedge": lambda pen, x, y: pen.polygon((x, y + 10, x + 5, y, x + 10, y + 10), fill="violet"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=800)
    arguments = parser.parse_args()
    (arguments.folder / "images").mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    rows = ["image,tags"]
    for index in range(arguments.samples):
        image = Image.fromarray(random.integers(0, 110, (32, 32, 3), np.uint8))
        tags = random.choice(list(SHAPES), random.integers(1, 4), replace=False)
        for tag in tags:
            SHAPES[tag](ImageDraw.Draw(image), *random.integers(22, size=2).tolist())
        image.save(arguments.folder / "images" / f"{index:04}.png")
        rows.append(f"{index:04}.png,{' '.join(tags)}")
    (arguments.folder / "train.csv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()

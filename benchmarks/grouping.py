"""What looking for groups and copies adds to an import, and how many altered copies it finds.

python -m benchmarks.grouping PHOTO_CLASS_FOLDERS [OTHER_DATA ...]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.sections.dataset import ImportOptions

ALTERATIONS = {
    "Saved again": lambda photo: photo,
    "Half the size": lambda photo: photo.reduce(2),
    "Mirrored": ImageOps.mirror,
    "Brighter by 30%": lambda photo: ImageEnhance.Brightness(photo).enhance(1.3),
    "Cropped by 2% on each side": lambda photo: ImageOps.crop(photo, round(0.02 * min(photo.size))),
    "Cropped by 5% on each side": lambda photo: ImageOps.crop(photo, round(0.05 * min(photo.size))),
    "Turned by 3 degrees": lambda photo: photo.rotate(3),
}
COPIES_OF_EACH = 100


def imported(source, folder, **options):
    destination = Path(tempfile.mkdtemp(dir=folder), "packed")
    started = time.perf_counter()
    import_dataset(source, ImportOptions(**options), destination)
    return time.perf_counter() - started, PackedSet.open(destination)


def print_costs(sources, folder, repeats):
    print("| Data | Import, s | Of that, grouping | Groups | Copies | Train, validation, test |")
    print("|---|--:|--:|--:|--:|---|")
    for source in sources:
        _, packed = imported(source, folder)
        pairs = [(imported(source, folder)[0], imported(source, folder, group_by="none")[0]) for _ in range(repeats)]
        seconds = statistics.median(whole for whole, _ in pairs)
        share = statistics.median(1 - bare / whole for whole, bare in pairs)
        found, sizes = packed.info.grouping, ", ".join(f"{len(side):,}" for side in packed.split(0.2, 0.1, 0))
        print(f"| {source.name} | {seconds:.2f} | {share:.0%} | {found.count} | {found.copies} | {sizes} |", flush=True)


def print_found(photos, folder):
    """The files get numbers in a random order, so that only their content can tell a copy."""
    random, files = np.random.default_rng(0), sorted(photos.glob("*/*"))
    names = iter(random.permutation(len(files) + len(ALTERATIONS) * COPIES_OF_EACH))
    originals = {}
    for file in files:
        originals[file] = f"{file.parent.name}/{next(names)}.jpg"
        (folder / "altered" / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / "altered" / originals[file]).symlink_to(file.absolute())
    chosen = random.permutation(files)[: len(ALTERATIONS) * COPIES_OF_EACH].reshape(len(ALTERATIONS), -1)
    pairs = {alteration: [] for alteration in ALTERATIONS}
    for (alteration, alter), some in zip(ALTERATIONS.items(), chosen, strict=True):
        for file in some:
            copy = f"{file.parent.name}/{next(names)}.jpg"
            alter(Image.open(file).convert("RGB")).save(folder / "altered" / copy, quality=60)
            pairs[alteration].append((originals[file], copy))
    _, packed = imported(folder / "altered", folder)
    units = {packed.source(row): unit for row, unit in enumerate(np.load(packed.folder / layout.SPLIT)[1])}
    print(f"\n| A copy, as a JPEG of quality 60 | Found, of {COPIES_OF_EACH} |\n|---|--:|")
    for alteration, own in pairs.items():
        print(f"| {alteration} | {sum(units[original] == units[copy] for original, copy in own)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print_costs(options.data, folder, options.repeats)
        print_found(options.data[0], Path(folder))


if __name__ == "__main__":
    main()

"""Import and batch speed against the usual loaders, and how an import grows with the data.

python benchmarks/data.py PHOTO_CLASS_FOLDERS WAV_MANIFEST
"""

import argparse
import csv
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile
from PIL import Image

from cnntune.dataset.decoders.spectrograms import features
from cnntune.dataset.packed.picture_rows import Decoding, PictureRows
from cnntune.dataset.packed.reader import PackedSet

BATCH = 32
SIDE = 64
WINDOW = 16

IMPORT = """
import json, shutil, sys, time
from pathlib import Path
from cnntune.dataset.importing import import_dataset
from cnntune.spec.sections.dataset import ImportOptions
options = ImportOptions(**json.loads(sys.argv[3]))
if sys.argv[4] == "warm":
    import_dataset(Path(sys.argv[1]), options, Path(sys.argv[2]))
    shutil.rmtree(sys.argv[2])
start = time.perf_counter()
import_dataset(Path(sys.argv[1]), options, Path(sys.argv[2]))
print(time.perf_counter() - start)
"""


def start_import(source, destination, options="{}", warmth="cold"):
    shutil.rmtree(destination, ignore_errors=True)
    return psutil.Popen([sys.executable, "-c", IMPORT, source, destination, options, warmth], stdout=subprocess.PIPE)


def import_seconds(process):
    output = process.communicate()[0]
    if process.returncode:
        sys.exit("The import failed.")
    return float(output)


def private_megabytes(process):
    """Of the importer and its children. Mapped files are left out: the system can drop them at any time."""
    total = 0
    try:
        for member in (process, *process.children()):
            lines = Path(f"/proc/{member.pid}/smaps_rollup").read_text().splitlines()
            total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon"))
    except (OSError, psutil.Error):
        pass
    return total / 1024


def alternate(ours, theirs, repeats):
    """The median seconds of each, and the median ratio."""
    pairs = [(ours(), theirs()) for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*((a, b, b / a) for a, b in pairs), strict=True)]


def import_against_keras(photos, scratch, repeats):
    """Each is timed after one untimed pass in its process, which loads all its libraries.

    The import has no options, as with no spec: it keeps the files for any size, and looks for copies and groups.
    """
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    import keras

    def keras_pass():
        start = time.perf_counter()
        for _ in keras.utils.image_dataset_from_directory(photos, image_size=(SIDE, SIDE), verbose=False):
            pass
        return time.perf_counter() - start

    keras_pass()
    return alternate(lambda: import_seconds(start_import(photos, scratch / "out", warmth="warm")), keras_pass, repeats)


def batches_against_loader(source, options, paths, load, scratch, repeats):
    import_seconds(start_import(source, scratch / "out", options))
    # As in a trainer, where photos are decoded in the first epoch and come from the cache in the later ones.
    PictureRows.decoding = Decoding(cache=Path(tempfile.mkdtemp(dir=scratch)), cache_bytes=2**30)
    packed = PackedSet.open(scratch / "out")
    for first in range(0, packed.info.samples, BATCH):
        packed.gather(np.arange(first, min(first + BATCH, packed.info.samples)))
    random = np.random.default_rng(0)

    def seconds_per_batch(make_batch):
        start = time.perf_counter()
        count = 0
        while (elapsed := time.perf_counter() - start) < 0.4:
            make_batch(random.integers(min(len(paths), packed.info.samples), size=BATCH))
            count += 1
        return elapsed / count

    return alternate(
        lambda: seconds_per_batch(lambda indices: packed.gather(indices, random)),
        lambda: seconds_per_batch(lambda indices: np.stack([load(paths[i], packed.info, random) for i in indices])),
        repeats,
    )


def load_photo(path, info, random):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def load_clip(path, info, random):
    sound = soundfile.read(path, frames=info.audio.length, dtype="float32", always_2d=True)[0].mean(axis=1)
    return features(np.pad(sound, (0, info.audio.length - len(sound))), info.audio)


def load_window(path, info, random):
    steps = np.load(path)
    start = random.integers(len(steps) - WINDOW + 1)
    return steps[start : start + WINDOW]


def write_sequences(folder, count, width):
    """Like the features of video frames: 100 to 300 steps."""
    random = np.random.default_rng(0)
    for index in range(count):
        path = folder / str(index % 4) / f"{index}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, random.random((random.integers(100, 301), width), np.float32))
    return sorted(folder.rglob("*.npy"))


def write_arrays(folder, count):
    folder.mkdir()
    random = np.random.default_rng(0)
    np.save(folder / "x.npy", random.integers(256, size=(count, SIDE, SIDE, 3), dtype=np.uint8))
    np.save(folder / "y.npy", np.arange(count) % 10)


def write_enlarged(paths, folder):
    for path in paths:
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            image.resize((3 * image.width, 3 * image.height)).save(folder / path.parent.name / path.name, quality=90)


def time_and_memory(source, scratch):
    process = start_import(source, scratch / "out")
    peak = 0.0
    while process.poll() is None:
        peak = max(peak, private_megabytes(process))
        time.sleep(0.05)
    return import_seconds(process), peak


def growth(scratch):
    makers = {
        "Arrays": lambda folder, times: write_arrays(folder, 5000 * times),
        "Sequences": lambda folder, times: write_sequences(folder, 120 * times, 512),
    }
    print("\n| Import | Seconds | At ten times the size | Ratio | Private MB | At ten times the size |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, make in makers.items():
        results = []
        for times, repeats in ((1, 3), (10, 1)):
            make(scratch / "grown", times)
            results.append(np.median([time_and_memory(scratch / "grown", scratch) for _ in range(repeats)], axis=0))
            shutil.rmtree(scratch / "grown")
        (small, small_peak), (large, large_peak) = results
        print(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.1f} | {small_peak:.0f} | {large_peak:.0f} |")


def speed(arguments, photos, scratch):
    def row(task, peer, result):
        ours, theirs, ratio = result
        print(f"| {task} | {peer} | {theirs * 1000:,.2f} | {ours * 1000:,.3f} | {ratio:,.2f} |", flush=True)

    print("| Task | Peer | Peer, ms | cnntune, ms | Times as fast |\n|---|---|--:|--:|--:|")
    if arguments.only != "import":
        batches(arguments, photos, scratch, row)
    if arguments.only != "batches":
        peer = "one pass of `image_dataset_from_directory`"
        result = import_against_keras(arguments.photos, scratch, arguments.repeats)
        row(f"Import of {len(photos):,} photos", peer, result)
        write_enlarged(photos[::2], scratch / "enlarged")
        result = import_against_keras(scratch / "enlarged", scratch, arguments.repeats)
        row("Import of half of them, at three times the side", peer, result)


def batches(arguments, photos, scratch, row):
    with arguments.manifest.open(newline="") as file:
        clips = [arguments.manifest.parent / line["path"] for line in csv.DictReader(file)]
    sequences = write_sequences(scratch / "sequences", 200, 4096)
    for kind, peer, *loader in (
        ("photos", "decode each time", arguments.photos, "{}", photos, load_photo),
        ("WAVs", "read and transform each time", arguments.manifest, "{}", clips, load_clip),
        (
            "sequences",
            "`np.load` each sample",
            scratch / "sequences",
            f'{{"window": {WINDOW}}}',
            sequences,
            load_window,
        ),
    ):
        row(f"A batch of {BATCH} {kind}", peer, batches_against_loader(*loader, scratch, arguments.repeats))
    shutil.rmtree(scratch / "sequences")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="class folders of JPEG or PNG files")
    parser.add_argument("manifest", type=Path, help="a CSV file whose `path` column lists WAV files")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--only", choices=["batches", "import", "growth"])
    arguments = parser.parse_args()
    photos = sorted(path for path in arguments.photos.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only != "growth":
            speed(arguments, photos, Path(folder))
        if arguments.only in (None, "growth"):
            growth(Path(folder))


if __name__ == "__main__":
    main()

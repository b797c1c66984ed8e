"""How the time to the first score, the stored bytes and the memory grow with the data, for each kind of file.

    python -m benchmarks.growth PHOTO_CLASS_FOLDERS [--sizes 2000 20000 200000] [--only photos parquet hdf5 tiff]

Each row is one `cnntune run` with no spec and a new home, which is interrupted at its first score. A sample is a mosaic
of four photos of one class, so no two are copies. It needs 5 GB of free disk. Linux only.
"""

import argparse
import io
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg
import tifffile
from PIL import Image

from benchmarks.start import CNNTUNE, MILESTONES, ask

PHOTO_SIDE, ARRAY_SIDE, BANDS = 96, 16, 6
PATIENCE_SECONDS = 900


class Mosaics:
    def __init__(self, photos):
        folders = sorted(folder for folder in photos.iterdir() if folder.is_dir())
        self.classes = [folder.name for folder in folders]
        self._tiles = {PHOTO_SIDE: [], ARRAY_SIDE: []}
        for folder in folders:
            pictures = [Image.open(file).convert("RGB") for file in sorted(folder.iterdir())]
            for side, tiles in self._tiles.items():
                tiles.append([np.asarray(picture.resize((side // 2, side // 2))) for picture in pictures])
        self._jpegs = []

    def pictures(self, side, count, first=0):
        """The label of the picture at an index is that index, modulo the number of classes."""
        for index, places in enumerate(np.random.default_rng(first).random((count, 4)).tolist(), first):
            tiles = self._tiles[side][index % len(self.classes)]
            quarters = np.array([tiles[int(place * len(tiles))] for place in places])
            yield quarters.reshape(2, 2, side // 2, -1).swapaxes(1, 2).reshape(side, side, 3)

    def jpegs(self, count):
        missing = self.pictures(PHOTO_SIDE, max(0, count - len(self._jpegs)), len(self._jpegs))
        self._jpegs += [simplejpeg.encode_jpeg(picture, colorsubsampling="420") for picture in missing]
        return self._jpegs[:count]

    def write_classes(self, folder, files, suffix):
        for name in self.classes:
            (folder / name).mkdir()
        for index, content in enumerate(files):
            (folder / f"{self.classes[index % len(self.classes)]}/{index}.{suffix}").write_bytes(content)


def photos(folder, mosaics, count):
    mosaics.write_classes(folder, mosaics.jpegs(count), "jpg")


def parquet(folder, mosaics, count):
    images = [{"bytes": jpeg, "path": None} for jpeg in mosaics.jpegs(count)]
    labels = np.arange(count) % len(mosaics.classes)
    pq.write_table(pa.table({"image": images, "label": labels}), folder / "train.parquet")


def hdf5(folder, mosaics, count):
    with h5py.File(folder / "set.h5", "w") as file:
        file["x"] = np.array(list(mosaics.pictures(ARRAY_SIDE, count)))
        file["y"] = np.arange(count) % len(mosaics.classes)


def tiff(folder, mosaics, count):
    """Scenes of 12 bits. All have one header, which is far quicker than tifffile for each."""
    blank, file = np.zeros((ARRAY_SIDE, ARRAY_SIDE, BANDS), np.uint16), io.BytesIO()
    tifffile.imwrite(file, blank, photometric="minisblack", planarconfig="contig", metadata=None)
    header = file.getvalue()[: -blank.nbytes]
    scenes = (16 * np.tile(picture, BANDS // 3).astype(np.uint16) for picture in mosaics.pictures(ARRAY_SIDE, count))
    mosaics.write_classes(folder, (header + scene.tobytes() for scene in scenes), "tif")


KINDS = {write.__name__: write for write in (photos, parquet, hdf5, tiff)}


def megabytes(folder):
    """Hard links count once."""
    sizes = {status.st_ino: status.st_size for status in map(Path.stat, filter(Path.is_file, folder.rglob("*")))}
    return sum(sizes.values()) / 1e6


def field_megabytes(file, name):
    return sum(int(line.split()[1]) for line in Path(file).read_text().splitlines() if line.startswith(name)) / 1e3


def private_megabytes(run):
    """Of the import's processes together, and of the largest other one. The system can drop mapped files at will."""
    used = Counter()
    for process in (run, *run.children(recursive=True)):
        with suppress(OSError, psutil.Error):
            if "cnntune.api.imports.process" in process.cmdline():
                used["import"] += field_megabytes(f"/proc/{process.pid}/smaps_rollup", "Pss_Anon")
            else:
                used["other"] = max(used["other"], field_megabytes(f"/proc/{process.pid}/status", "RssAnon"))
    return used


def measure(data, folder):
    """The seconds until the search is stored and until its first score, and the megabytes on disk and in memory."""
    home = folder / "home"
    command = [CNNTUNE, "run", data, "--home", home, "--out", folder / "out"]
    peaks = Counter()
    started = time.time()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        while not ask(home, MILESTONES["First score"]):
            if run.poll() is not None or time.time() > started + PATIENCE_SECONDS:
                run.kill()
                sys.exit(f"No score came:\n{run.stderr.read().decode()[-3000:]}")
            peaks |= private_megabytes(run)
            time.sleep(0.2)
        run.send_signal(signal.SIGINT)
        run.communicate()
    seconds = [ask(home, MILESTONES[name]) - started for name in ("Search stored", "First score")]
    return [*seconds, megabytes(data), megabytes(home / "store" / "packs"), peaks["import"], peaks["other"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of photos, with one subfolder for each class")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2_000, 20_000, 200_000])
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args()
    mosaics = Mosaics(options.photos)
    headings = ["Imported, s", "First score, s", "Files, MB", "Packs, MB", "Import's memory, MB", "Trainer's, MB"]
    print(f"| Data | Samples | {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) + 1)}")
    for kind in options.only:
        for count in options.sizes:
            with tempfile.TemporaryDirectory() as folder:
                (data := Path(folder, "data")).mkdir()
                KINDS[kind](data, mosaics, count)
                imported, scored, *sizes = measure(data, Path(folder))
            cells = [kind, f"{count:,}", f"{imported:.1f}", f"{scored:.1f}", *(f"{size:,.0f}" for size in sizes)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

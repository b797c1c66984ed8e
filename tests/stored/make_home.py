"""Stores a small home as this version writes it: python -m tests.stored.make_home"""

import json
import sqlite3
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import cnntune
from tests.servers import eventually

LAYERS = [
    {"type": "Conv2D", "filters": 4, "kernel_size": 3, "activation": "relu"},
    {"type": "BatchNormalization"},
    {"type": "Dropout", "rate": 0.1},
]


def write_photos(folder):
    """Small files, which a packed set keeps as they are, and a large one, which it reduces."""
    random = np.random.default_rng(0)
    for number in range(30):
        name, colour = (("red", (200, 40, 40)), ("blue", (40, 40, 200)))[number % 2]
        blotches = Image.fromarray((colour + random.integers(-40, 40, (5, 5, 3))).astype(np.uint8))
        (folder / name).mkdir(exist_ok=True)
        if number:
            blotches.resize((70 + number, 70)).save(folder / name / f"{number}.jpg", quality=40)
        else:
            blotches.resize((300, 300), Image.Resampling.NEAREST).save(folder / name / "large.bmp")


def search_photos(client):
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder))
        client.upload_dataset(folder, name="photos")
    layers = [{"type": "AveragePooling2D", "pool_size": 16}, {"type": "Flatten"}]
    rates = {"epochs": 10, "batch_size": 4, "optimizer": {"learning_rate": {"values": [1e-2, 2e-2]}}}
    spec = {"dataset": "photos", "model": {"layers": layers}, "training": rates}
    return client.submit({**spec, "name": "photos", "search": {"seed": 0, "max_trials": 1}}).wait()


def fill(home):
    labels = np.arange(90) % 3
    pixels = np.random.default_rng(0).integers(0, 150, (90, 6, 6)) + 50 * labels[:, None, None]
    with cnntune.Client.local(home, workers=1) as client:
        client.upload_dataset((pixels.astype(np.uint8), labels), name="shades")
        spec = {"dataset": "shades", "model": {"layers": LAYERS}, "search": {"seed": 0}}
        rates = {"epochs": 2, "optimizer": {"learning_rate": {"values": [1e-3, 1e-2]}}}
        folded = {"dataset": {"source": "shades", "folds": 2}, "search": {"seed": 0, "ensemble": 2}}
        finished = client.submit({**spec, **folded, "name": "finished", "training": rates}).wait()
        repeated = {"search": {"seed": 0, "repeats": 2}}
        paused = client.submit({**spec, **repeated, "name": "paused", "training": {"epochs": 80}})
        eventually(lambda: paused.status().best)
        paused.pause()
        assert paused.wait().state == "paused"
        return [finished.record(), paused.record(), search_photos(client).record()]


def anonymous(entry):
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def main():
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "searches.json").write_text(json.dumps(fill(home)))
        with sqlite3.connect(home / "cnntune.db") as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with tarfile.open(Path(__file__).with_name(f"home-{cnntune.__version__}.tar.gz"), "x:gz") as archive:
            for name in ("cnntune.db", "store", "searches.json"):
                archive.add(home / name, name, filter=anonymous)


if __name__ == "__main__":
    main()

"""How long one photo takes through the first default model: by the prediction route, and by `cnntune predict`.

    python -m benchmarks.one_photo PHOTO_CLASS_FOLDERS [--earlier PYTHON]

`--earlier` is the Python of another release. That makes a model of its own, and its command takes turns with ours.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

from cnntune import Client
from tests.servers import Server, environment


def median_seconds(*calls, repeats):
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def command(python, *arguments):
    subprocess.run([python, "-P", "-m", "cnntune", *arguments], check=True, capture_output=True)


def print_route(home, model, photo):
    from cnntune.dataset.decoders.samples import read_sample
    from cnntune.worker.training.export.predicting import DeliveredModel

    delivered = DeliveredModel(model)
    inputs = read_sample(photo, delivered.card.data).inputs
    with Server(home, "--workers", "0", env=environment()) as server, Client(server.url, progress=False) as client:
        search = client.search(client.searches()[0].id)
        route, own = median_seconds(partial(search.predict, photo), partial(delivered.outputs, inputs), repeats=30)
    print(f"| The model alone | {1000 * own:.0f} ms |\n| A warm `POST /predict` | {1000 * route:.0f} ms |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--earlier")
    options = parser.parse_args()
    pythons = {"`cnntune predict`": sys.executable} | (
        {"The earlier release's": options.earlier} if options.earlier else {}
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for photo in sorted(options.photos.glob("*/*"))[::15]:
            (folder / "photos" / photo.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, folder / "photos" / photo.parent.name)
        (spec := folder / "spec.yaml").write_text("dataset: ./photos\nsearch: {max_trials: 1}")
        predictions = []
        for number, python in enumerate(pythons.values()):
            command(python, "run", spec, "--home", folder / f"home{number}", "--out", folder / f"out{number}")
            predictions.append(partial(command, python, "predict", folder / f"out{number}", photo))
        print("| One photo | Takes |\n|---|--:|")
        for name, seconds in zip(pythons, median_seconds(*predictions, repeats=3), strict=True):
            print(f"| {name} | {seconds:.1f} s |")
        print_route(folder / "home0", folder / "out0", photo)


if __name__ == "__main__":
    main()

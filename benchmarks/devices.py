"""Test accuracy of a whole-integer LiteRT file of at most 2 MB, beside the usual way to get one.

    python -m benchmarks.devices RESULTS.jsonl DATA [DATA ...] [--minutes 5] [--labelled 0.1]

DATA is a folder of class folders, with or without sides above them. The systems take turns on one split:

cnntune     `cnntune run DATA --integer --max-megabytes 2`
no-teacher  the same with `deploy: {teacher: false}`
standard    MobileNetV3 small at 224 pixels, whole, with a logistic regression on its last layer whose penalty is chosen
            on validation data, through TensorFlow Lite's own post-training quantisation on 200 training photos

With `--labelled`, only that share of the training photos keeps its label. The rest lie in a folder `unlabelled`.
Every file is scored here, in LiteRT, on photos that are read anew. Runs that the results file holds are skipped.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import cnntune.worker.training

# isort: split
import numpy as np
from PIL import Image

from benchmarks.photos import write_split
from benchmarks.results import add_run, has_run, read_runs
from cnntune.runtime.weights import fetch

SYSTEMS = ("cnntune", "no-teacher", "standard")
MEGABYTES, SIDE, CALIBRATED = 2, 224, 200


def lay_out(data, folder, labelled):
    """Copies the photos into a folder for each side. Returns that tree."""
    write_split(data, folder)
    draw, tree = random.Random(0), folder / "photos"
    with (folder / "split.csv").open() as file:
        for number, row in enumerate(csv.DictReader(file)):
            is_labelled = row["side"] != "train" or draw.random() < labelled
            parent = tree / row["side"] / row["label"] if is_labelled else tree / "unlabelled"
            parent.mkdir(parents=True, exist_ok=True)
            source = Path(row["path"])
            (parent / f"{draw.getrandbits(48):012x}{number}{source.suffix}").write_bytes(source.read_bytes())
    return tree


def read_side(tree, side, size):
    files = sorted((tree / side).glob("*/*"))
    photos = (Image.open(file).convert("RGB").resize(size, Image.Resampling.BILINEAR) for file in files)
    return np.stack(list(map(np.asarray, photos))), np.array([file.parent.name for file in files])


def score_file(content, classes, tree):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    assert all(np.issubdtype(each["dtype"], np.integer) for each in interpreter.get_tensor_details())
    [entry], [end] = interpreter.get_input_details(), interpreter.get_output_details()
    photos, labels = read_side(tree, "test", tuple(entry["shape"][2:0:-1]))
    (step, zero), answers, seconds = entry["quantization"], [], []
    for photo in photos:
        interpreter.set_tensor(entry["index"], (np.round(photo[None] / step) + zero).clip(-128, 127).astype(np.int8))
        started = time.perf_counter()
        interpreter.invoke()
        seconds.append(time.perf_counter() - started)
        answers.append(classes[interpreter.get_tensor(end["index"]).argmax()])
    return {"accuracy": np.mean(labels == answers), "megabytes": len(content) / 1e6, "ms": 1000 * np.median(seconds)}


def run_ours(tree, minutes, *, teacher):
    with tempfile.TemporaryDirectory() as out:
        deploy = {"format": "tflite", "integer": True, "max_megabytes": MEGABYTES, "teacher": teacher}
        spec = Path(out, "spec.json")
        spec.write_text(json.dumps({"dataset": str(tree), "search": {"seed": 0, "deploy": deploy}}))
        command = [sys.executable, "-m", "cnntune", "run", spec, "--minutes", str(minutes), "--out", out]
        started = time.time()
        subprocess.run([*command, "--home", Path(out, "home")], check=True, stdout=sys.stderr)
        seconds, search = time.time() - started, json.loads(Path(out, "search.json").read_text())
        scores = score_file(Path(out, "best.tflite").read_bytes(), search["classes"], tree)
    test = search["test"]
    [winner] = (each["text"] for each in test["verdict"] if each["text"].startswith("The winner is"))
    told = {"reported": test["score"], "float": test["file"]["keras_score"], "setting": winner.split(". Its")[0]}
    return scores | told | {"seconds": seconds}


def run_standard(tree):
    import keras
    import tensorflow as tf
    from sklearn.linear_model import LogisticRegression

    started = time.time()
    (train, y), (validation, y_validation) = (read_side(tree, side, (SIDE, SIDE)) for side in ("train", "validation"))
    base = cnntune.backbone("mobilenet_v3_small", (SIDE, SIDE, 3))
    last = keras.Model(base.input, next(layer for layer in base.layers if layer.name.endswith("conv_head")).output)
    x, x_validation = (last.predict(photos, verbose=0) for photos in (train, validation))
    heads = [LogisticRegression(C=inverse, max_iter=500).fit(x, y) for inverse in (0.01, 0.1, 1, 10)]
    head = max(heads, key=lambda head: head.score(x_validation, y_validation))
    model = keras.Sequential([last, keras.layers.Dense(len(head.classes_), "softmax")])
    model.layers[-1].set_weights([head.coef_.T, head.intercept_])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    calibration = np.random.default_rng(0).permutation(train)[:CALIBRATED].astype(np.float32)
    converter.representative_dataset = lambda: ([photo[None]] for photo in calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    with redirect_stdout(sys.stderr):
        content, seconds = converter.convert(), time.time() - started
    photos, labels = read_side(tree, "test", (SIDE, SIDE))
    as_floats = head.score(last.predict(photos, verbose=0), labels)
    return score_file(content, head.classes_, tree) | {"float": as_floats, "seconds": seconds, "setting": ""}


def print_table(runs):
    print("| Data | Labelled | System | As integers | As floats | MB | ms | Ends after | Winner |")
    print("|---|--:|---|--:|--:|--:|--:|--:|---|")
    for run in runs:
        figures = f"{run['accuracy']:.3f} | {run['float']:.3f} | {run['megabytes']:.2f} | {run['ms']:.1f}"
        first = f"{run['data']} | {run['labelled']:.0%} | {run['system']}"
        print(f"| {first} | {figures} | {run['seconds']:.0f} s | {run['setting']} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--labelled", type=float, default=1)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    options = parser.parse_args()
    for name in ("mobilenet_v3_large", "mobilenet_v3_small", "efficientnet_b0", "convnext_tiny"):
        fetch(name)
    for data in options.data:
        with tempfile.TemporaryDirectory() as folder:
            tree = lay_out(data, Path(folder), options.labelled)
            for system in options.systems:
                key = {"data": data.name, "minutes": options.minutes, "labelled": options.labelled, "system": system}
                if has_run(options.results, key):
                    continue
                is_ours = system != "standard"
                result = run_ours(tree, options.minutes, teacher=system == "cnntune") if is_ours else run_standard(tree)
                add_run(options.results, key | result)
    print_table(read_runs(options.results))


if __name__ == "__main__":
    main()

"""Holds the predicted size and time of a deployed file against real files, for backbones and a network from scratch.

    python -m benchmarks.footprint [--files tflite-integer tflite onnx-integer onnx keras]

Each cell is what was measured over what was predicted, so over 1 is a prediction that was too hopeful.
"""

import argparse
import tempfile
from pathlib import Path
from types import SimpleNamespace

import cnntune.worker.training  # noqa: F401 - sets TensorFlow's environment

# isort: split
import numpy as np

from cnntune.runtime.hardware import Share
from cnntune.runtime.model_file import add_card
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo, Scaling
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.wire.model_card import ModelCard
from cnntune.worker.contract import Workspace
from cnntune.worker.training.deploying import write_file
from cnntune.worker.training.device import claim_device
from cnntune.worker.training.export.pace import runtime_pace
from cnntune.worker.training.export.probes import probe_samples
from cnntune.worker.training.export.saving import finished, write_model
from cnntune.worker.training.sources import source_for

CLASSES = 20
BLOCK = [{"type": "BatchNormalization"}, {"type": "ReLU"}, {"type": "MaxPooling2D"}]
SCRATCH = [
    layer for width in (16, 32, 64, 128) for layer in ({"type": "Conv2D", "filters": width, "kernel_size": 3}, *BLOCK)
]
MODELS = {
    "MobileNetV3 small, 128": {"backbone": {"name": "mobilenet_v3_small", "resolution": 128}},
    "MobileNetV3 large, 14 blocks": {"backbone": {"name": "mobilenet_v3_large", "blocks": 14}},
    "EfficientNet B0, 13 blocks, 160": {"backbone": {"name": "efficientnet_b0", "blocks": 13, "resolution": 160}},
    "Four layers from scratch": {"layers": [*SCRATCH, {"type": "GlobalAveragePooling2D"}]},
}
FILES = ("tflite-integer", "tflite", "onnx-integer", "onnx", "keras")
INFO = DatasetInfo(
    kind="images",
    task="classification",
    samples=64,
    classes=dict.fromkeys(map(str, range(CLASSES)), 1),
    outputs=CLASSES,
    shape=(224, 224, 3),
    dtype="uint8",
    scaling=Scaling(scale=1 / 255),
)


def untrained(plan, workspace):
    """Neither the size nor the time depends on the head's values."""
    stored = None
    if plan.spec.model.backbone:
        width = sum(each.whole.size.width for each in plan.source.model({}).backbones)
        kernel = np.random.default_rng(0).normal(0, 0.01, (width, CLASSES))
        stored = {"mean": np.zeros(width), "spread": np.ones(width), "kernel": kernel, "bias": np.zeros(CLASSES)}
    return finished(source_for(workspace, plan).build({}, 0, stored).serving(), INFO)


def measured_and_predicted(model, file, workspace):
    kind, _, integer = file.partition("-")
    deploy = {"format": kind, "integer": bool(integer)}
    plan = SearchPlan(parse_spec({"dataset": "unused", "model": model, "search": {"deploy": deploy}}), INFO)
    plan.pace = runtime_pace(plan.spec.search.deploy, workspace.cache)
    keras_file = workspace.cache / "model.keras"
    write_model(untrained(plan, workspace), keras_file)
    add_card(keras_file, ModelCard(search_id="", trial=0, data=INFO))
    samples = probe_samples(INFO, INFO.samples)
    data, split = SimpleNamespace(gather=samples.__getitem__), SimpleNamespace(train=np.arange(INFO.samples))
    feed = SimpleNamespace(info=INFO, data=data, split=split)
    measured = write_file(plan, keras_file, keras_file.with_suffix(f".{kind}"), feed, workspace)
    return measured, plan.footprint(plan.size({}, None))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", nargs="+", choices=FILES, default=FILES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        claim_device(workspace := Workspace(Share(threads=1), Path(folder), {}))
        print("| File | Model | MB | Over predicted | ms | Over predicted |\n|---|---|--:|--:|--:|--:|")
        for file in options.files:
            for name, model in MODELS.items():
                pairs = zip(*measured_and_predicted(model, file, workspace), strict=True)
                cells = (f"{measured:.3g} | {measured / predicted:.2f}" for measured, predicted in pairs)
                print(f"| {file} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

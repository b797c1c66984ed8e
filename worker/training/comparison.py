"""Runs the engines against each other on one device: the same models, data and seeds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.layout import read_info
from cnntune.spec.defaults.architectures import layers_2d
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment, EpochReport, Trainer

TEMPLATES = ("vgg", "residual", "separable")
TOLERANCE = 0.02
"""The share by which two engines' losses may differ and still match. A GPU's kernels add in no fixed order."""
_SHAPE = (28, 28, 1)
_PLAIN = {"mixed_precision": False, "xla": False}
_VARIANTS: dict[str, dict[str, Any]] = {
    "keras": {"engine": "keras", **_PLAIN},
    "fast": {"engine": "fast", **_PLAIN},
    "keras, half precision": {"engine": "keras", **_PLAIN, "mixed_precision": True},
    "keras, XLA": {"engine": "keras", **_PLAIN, "xla": True},
}


class Run(NamedTuple):
    """How one variant of an engine did on one template."""

    model: str
    variant: str
    samples_per_second: float
    difference: float
    """How far its last training loss lies from that of plain `keras`, as a share of the latter."""
    remark: str
    """Why it did not run as it was asked to. Empty if it did."""


@dataclass
class Meter:
    """A monitor that keeps the last epoch."""

    last: EpochReport | None = None

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        return True

    def on_epoch(self, report: EpochReport) -> bool:
        self.last = report
        return True


def pack_noise(folder: Path, samples: int) -> Path:
    """Packs random pictures. Each class has a brightness of its own, so that there is something to learn."""
    labels = np.arange(samples) % 10
    x = np.random.default_rng(0).integers(128, size=(samples, *_SHAPE)) + 12 * labels[:, None, None, None]
    np.savez(folder / "noise.npz", x=x.astype(np.uint8), y=labels)
    import_dataset(folder / "noise.npz", ImportOptions(), folder / "packed")
    return folder / "packed"


def train(trainer: Trainer, data: Path, layers: list[Any], **training: Any) -> EpochReport:
    """Trains the point in the middle of these layers' space, and returns the last epoch's report."""
    plan = SearchPlan(parse_spec({"dataset": "d", "model": {"layers": layers}, "training": training}), read_info(data))
    params = dict(plan.space.at(0.5))
    # Each engine draws dropout masks of its own, so their losses could not be compared.
    if "dropout" in params:
        params["dropout"] = 0
    meter = Meter()
    trainer.train(Assignment(plan, data, repr((layers, training)), params, seed=0), None, meter)
    assert meter.last is not None
    return meter.last


def compare_engines(trainer: Trainer, data: Path, templates: tuple[str, ...] = TEMPLATES) -> Iterator[Run]:
    """Trains each template in each variant. Plain `keras` goes first, and is the reference for the others."""
    recipe = {"epochs": 3, "batch_size": 64, "optimizer": {"type": "SGD", "learning_rate": 0.003}}
    for template in templates:
        reference = math.nan
        for name, variant in _VARIANTS.items():
            try:
                report = train(trainer, data, layers_2d(template, _SHAPE, 16), **recipe, **variant)
            except Exception as error:
                message = " ".join(f"{type(error).__name__}: {error}".split())
                yield Run(template, name, samples_per_second=0.0, difference=math.inf, remark=message[:200])
                continue
            loss = report.metrics["loss"]
            if name == "keras":
                reference = loss
            if report.profile.engine == variant["engine"]:
                remark = " ".join(report.profile.warnings)
            else:
                remark = report.profile.engine_reason
            # The last epoch, with its validation: the first also pays for compiling.
            speed = read_info(data).samples / report.seconds
            yield Run(template, name, speed, abs(loss / reference - 1), remark)


def fast_share(runs: list[Run]) -> float:
    """The largest share of `keras`' time that `fast` took on any model. Infinite unless it matched on all."""
    keras = [run for run in runs if run.variant == "keras"]
    fast = [run for run in runs if run.variant == "fast"]
    # A difference of NaN is no match either.
    if not all(run.difference <= TOLERANCE and not run.remark for run in (*keras, *fast)):
        return math.inf
    return max(plain.samples_per_second / own.samples_per_second for plain, own in zip(keras, fast, strict=True))

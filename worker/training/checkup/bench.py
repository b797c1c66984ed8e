"""A trainer with the made-up data at hand, and the few things that the checkup's steps do with it."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from cnntune.dataset.packed.layout import read_info
from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.hardware import Share
from cnntune.runtime.model_file import add_card
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.wire.model_card import ModelCard
from cnntune.worker.contract import Arrays, Assignment, EpochReport, Trained, Workspace
from cnntune.worker.training.checkup import made_up
from cnntune.worker.training.export.predicting import DeliveredModel, keras_runner
from cnntune.worker.training.trainer import KerasTrainer

Numbers = dict[str, list[float]]
"""A step's results by name. Each list is compared with the CPU's as one vector."""

_SPLIT = {"validation": 0.4, "test": 0.2}
"""As many samples validate as train, so that one trace serves both."""
_RECIPE = {"epochs": 2, "batch_size": 16, "optimizer": {"type": "SGD", "learning_rate": 0.01}, "mixed_precision": False}
"""Plain descent moves each weight by its gradient. Adam would blow up the rounding in a gradient near zero."""
_DELIVERED_SAMPLES = 8


@dataclass
class Trial:
    """A monitor that keeps what each epoch of one small trial gave."""

    assignment: Assignment
    losses: list[float] = field(default_factory=list)
    weights: list[Arrays] = field(default_factory=list)
    first_checkpoint: Arrays | None = None

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        return True

    def on_epoch(self, report: EpochReport) -> bool:
        """Raises if the trial has fallen back on a plainer way, which would hide the fault that is looked for."""
        profile = report.profile
        asked = self.assignment.plan.recipe({}).engine
        if asked not in ("auto", profile.engine):
            raise RuntimeError(profile.engine_reason)
        if profile.warnings:
            raise RuntimeError(" ".join(profile.warnings))
        self.losses += [report.metrics["loss"], report.metrics["val_loss"]]
        self.weights.append(report.weights())
        self.first_checkpoint = self.first_checkpoint or report.state()
        return True

    @property
    def trained(self) -> Trained:
        return Trained(self.assignment, self.weights[-1])

    @property
    def numbers(self) -> Numbers:
        """The losses, and how far each array of weights has moved since the first epoch, which shows its gradient."""
        first, last = self.weights[0], self.weights[-1]
        moves = [float(np.linalg.norm(last[name] - first[name])) for name in first if first[name].dtype.kind == "f"]
        return {"losses": self.losses, "weight changes": moves}


class Bench:
    """Runs small trials on one device. All of its files go into `folder`."""

    def __init__(self, share: Share, folder: Path) -> None:
        self.folder = folder
        self.workspace = Workspace(share, folder, {}, weights=partial(made_up.weights, folder))
        self.trainer = KerasTrainer(self.workspace)
        self._assigned = 0

    @cached_property
    def pictures(self) -> Path:
        return made_up.pictures(self.folder / "pictures")

    @cached_property
    def tagged_pictures(self) -> Path:
        return made_up.pictures(self.folder / "tagged", tagged=True)

    @cached_property
    def clips(self) -> Path:
        return made_up.clips(self.folder / "sound")

    def assign(
        self, data: Path, model: dict[str, Any], search: dict[str, Any] | None = None, **training: Any
    ) -> Assignment:
        """The only point of a spec with these sections."""
        spec = {
            "dataset": {"source": "data", **_SPLIT},
            "model": model,
            "training": _RECIPE | training,
            "search": search or {},
        }
        self._assigned += 1
        return Assignment(SearchPlan(parse_spec(spec), read_info(data)), data, f"trial-{self._assigned}", {}, seed=0)

    def train(self, assignment: Assignment, checkpoint: Arrays | None = None) -> Trial:
        trial = Trial(assignment)
        self.trainer.train(assignment, checkpoint, trial)
        return trial

    def export(self, trial: Trial) -> Path:
        """Writes the trial's Keras file, with its card."""
        assignment = trial.assignment
        file = self.folder / f"{assignment.trial_id}.keras"
        self.trainer.export(assignment, trial.trained.weights, file, evaluate=False)
        add_card(file, ModelCard(search_id="checkup", trial=1, data=assignment.plan.info))
        return file

    def train_and_deliver(self, assignment: Assignment) -> Numbers:
        """The trial's numbers, and what its delivered model answers on the device, as in `predict --gpu`."""
        trial = self.train(assignment)
        model = DeliveredModel(self.export(trial), list(self.workspace.code.values()))
        samples = PackedSet.open(assignment.data).gather(np.arange(_DELIVERED_SAMPLES)).astype(np.float32)
        answers = keras_runner(model.keras)(samples.reshape(-1, *model.card.data.input_shape))
        return trial.numbers | {"answers": answers.ravel().tolist()}

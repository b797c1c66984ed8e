"""A model made by the user's code is built again from that code, and then given its weights.

That works whatever Keras can describe of it, and runs nothing that is stored in the model's file.
"""

import io
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.runtime.hardware import Share
from cnntune.spec.base import Params, Payload
from cnntune.spec.errors import InputError
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Workspace
from cnntune.worker.training.export.frontend import behind_preparation, with_front_end
from cnntune.worker.training.export.parts import all_layers, average, forget_compilation
from cnntune.worker.training.export.probes import probe_samples
from cnntune.worker.training.lone_samples import with_stored_pairing
from cnntune.worker.training.preparation.prepared import Prepared
from cnntune.worker.training.sources import source_for
from cnntune.worker.training.sources.network import Network

RECORD_NAME = "cnntune-build.json"
_PROBES = 4
"""A record holds the model's outputs on this many probe samples. Stored models depend on the number."""
_TOLERANCES = 2e-3, 2e-5
_HALF_PRECISION_TOLERANCES = 0.1, 0.02
"""How far a rebuilt model may be from its record: relative to each output, and relative to the largest output."""


class BuiltMember(Payload):
    """All that is needed to build one of a delivered model's networks again."""

    params: Params
    seed: int
    decisions: dict[str, Any]
    """What its source decided in building it, such as whether to scale the input."""
    data: DatasetInfo | None = None
    """The samples as its network gets them, where they are prepared."""
    front: dict[str, Any] | None = None
    """Keras' description of the stock layers that prepare them."""
    window_starts: tuple[int, ...] = ()

    @classmethod
    def of(cls, network: Network, prepared: Prepared) -> Self:
        assignment = prepared.assignment
        data = front = None
        if prepared.feed is not prepared.raw:
            data = assignment.plan.info.model_copy(update={"skipped": ()})
        if prepared.front is not None:
            front = keras.saving.serialize_keras_object(prepared.front)
        return cls(
            params=assignment.params,
            seed=assignment.seed,
            decisions={name: value.tolist() for name, value in network.decisions.items()},
            data=data,
            front=front,
            window_starts=prepared.starts,
        )

    def build(self, workspace: Workspace, plan: SearchPlan) -> keras.Model:
        stored = {name: np.array(value) for name, value in self.decisions.items()}
        packed_steps = plan.info.shape[0]
        if self.data:
            plan = plan.on_prepared(self.data)
        serving = source_for(workspace, plan).build(self.params, self.seed, stored).serving()
        front = None
        if self.front:
            front = keras.saving.deserialize_keras_object(self.front, safe_mode=True)
        return behind_preparation(serving, front, packed_steps, self.window_starts)


class BuildRecord(Payload):
    """How a delivered model was built. It has no version of its own: the `format` in the model's card covers it."""

    spec: dict[str, Any]
    members: list[BuiltMember]
    """More than one are averaged."""
    outputs: list[list[float]]
    """The model's outputs on the probe samples. Empty if they differ from call to call, as when dropout is left on."""
    takes_samples: bool
    """False if the model takes what the user's own `fit` or pipeline made of them."""
    pairs_lone_samples: bool = False
    """Whether the model was wrapped by `with_stored_pairing`. A model of 0.2.0 was not."""

    @classmethod
    def of(
        cls, model: keras.Model, plan: SearchPlan, members: Sequence[tuple[Network, Prepared]], takes_samples: bool
    ) -> Self:
        document = plan.spec.document()
        outputs = []
        if takes_samples:
            outputs = _steady_outputs(model, plan.info)
        return cls(
            # A model is passed on to others, who need not learn where its data is kept.
            spec=document | {"dataset": document["dataset"] | {"source": "data"}},
            members=[BuiltMember.of(*member) for member in members],
            outputs=outputs,
            takes_samples=takes_samples,
            pairs_lone_samples=True,
        )

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The record in a model's file. None if the model was not built by the user's code."""
        with zipfile.ZipFile(path) as archive:
            try:
                return cls.model_validate_json(archive.read(RECORD_NAME))
            except KeyError:
                return None
            except (zipfile.BadZipFile, ValueError) as error:
                raise InputError(f"{path} is damaged ({RECORD_NAME}). Copy or download it again.") from error

    @property
    def file_name(self) -> str:
        return str(self.spec["model"].get("hypermodel", "")).rpartition(":")[0]

    @property
    def preparer(self) -> str:
        """What prepared the model's samples, in words, where `takes_samples` is false."""
        pipeline = self.spec.get("training", {}).get("pipeline")
        if pipeline:
            return f"the pipeline {pipeline}"
        return "the hypermodel's `fit`"

    def matches(self, model: keras.Model, info: DatasetInfo) -> bool:
        """Whether the model gives the recorded outputs.

        Weights that load prove little: they also fit a model that computes something else, as after a Lambda's edit.
        """
        if not self.outputs:
            return True
        is_half = any(layer.compute_dtype in ("float16", "bfloat16") for layer in all_layers(model))
        relative, absolute = _HALF_PRECISION_TOLERANCES if is_half else _TOLERANCES
        return bool(np.allclose(_probe(model, info), self.outputs, relative, absolute * np.abs(self.outputs).max()))

    def build(self, info: DatasetInfo, file: Path) -> keras.Model:
        """Builds the model from the user's file, with fresh weights."""
        plan = SearchPlan(parse_spec(self.spec), info)
        # Many build functions print a summary.
        with tempfile.TemporaryDirectory() as cache, redirect_stdout(io.StringIO()):
            workspace = Workspace(Share(threads=1), Path(cache), {self.file_name: file})
            try:
                with warnings.catch_warnings(action="ignore"):
                    networks = [member.build(workspace, plan) for member in self.members]
            except InputError:
                raise
            except Exception as error:
                cause = " ".join(str(error).split())[:300]
                raise InputError(f"{file} does not build the model. {type(error).__name__}: {cause}") from error
        model = average(networks)
        if self.pairs_lone_samples:
            model = with_stored_pairing(model)
        if self.takes_samples:
            model = with_front_end(model, info)
        forget_compilation(model)
        return model


def _steady_outputs(model: keras.Model, info: DatasetInfo) -> Any:
    """The model's outputs on the probe samples, or none if two calls disagree."""
    outputs = _probe(model, info)
    if np.allclose(outputs, _probe(model, info), atol=1e-6):
        return outputs.tolist()
    return []


def _probe(model: keras.Model, info: DatasetInfo) -> NDArray[Any]:
    # A GPU rounds its products more coarsely.
    with tf.device("/CPU:0"):
        outputs = model(probe_samples(info, _PROBES), training=False)
    return np.nan_to_num(np.asarray(outputs, np.float32))

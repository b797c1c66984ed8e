"""`model: {backbone: ...}` on one data set: each point's model and its size."""

from functools import partial
from math import prod
from typing import Any

from cnntune.spec.backbones.catalogue import CATALOGUE, is_for_speech
from cnntune.spec.backbones.compiling import ORIGIN, SCRATCH, SOLVED_KEYS, CompiledBackbones
from cnntune.spec.backbones.sections import ChosenBackbone, Head, Pretrained
from cnntune.spec.backbones.wording import describe_backbones
from cnntune.spec.base import Params
from cnntune.spec.errors import ImpossiblePointError, InputError
from cnntune.spec.footprint import ModelSize
from cnntune.spec.language.tree import Section, fill
from cnntune.spec.network.blueprint import Blueprint, Layer
from cnntune.spec.network.layers.base import format_shape
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import SearchSpec
from cnntune.spec.sources import Layers, Measure, preparation_at
from cnntune.spec.text.validation import validate

_ADAPTER_PASSES = 3
"""An input adapter goes over a sample's values to crop, to resize and to standardise it."""
_LAYERS_AROUND_BACKBONES = 8
"""A rough allowance for the layers that are in neither a backbone nor the head, such as the adapters'."""
_FRAMES_A_SECOND = 100
"""In Whisper's spectrogram."""


def takes(info: DatasetInfo) -> bool:
    """Whether a backbone can take these samples: pictures or spectrograms, with 1 or 3 channels."""
    return len(info.shape) == 3 and info.shape[2] in (1, 3) and info.kind != "sequences"


def pretrained_size(model: Pretrained, info: DatasetInfo) -> ModelSize:
    """The size of the delivered model, with its head."""
    passes = len(model.head.averaged_mirrors)
    sizes = [each.whole.size for each in model.backbones]
    parts = []
    for size in sizes:
        once = ModelSize(size.parameter_count, size.flops, size.channels, size.values, size.curved_values, size.layers)
        # Each mirror image passes through the same weights, as each window of a recording does.
        parts.append(once.on_windows(passes))
    width = sum(size.width for size in sizes)
    adapted_values = passes * len(sizes) * _ADAPTER_PASSES * prod(info.shape)
    # Standardising takes a mean and a variance for each feature.
    parts.append(ModelSize(2 * width, 0, values=adapted_values, layers=_LAYERS_AROUND_BACKBONES))
    for units in filter(None, (model.head.units, info.outputs)):
        parts.append(ModelSize((width + 1) * units, 2 * width * units, units, units, layers=1))
        width = units
    return ModelSize.of_ensemble(parts)


def _all_left_out() -> ImpossiblePointError:
    return ImpossiblePointError("Every backbone is left out. Give one a resolution.", "model.backbone")


class Backbones:
    """The model source of a spec with `model.backbone`. It hands the points of `model.scratch` to `Layers`."""

    is_code = False

    def __init__(self, spec: SearchSpec, info: DatasetInfo, compiled: CompiledBackbones) -> None:
        if info.audio is None and (speech := next(filter(is_for_speech, compiled.names), None)):
            raise InputError(f"{speech} takes sound, but these samples are {info.kind}.", "model.backbone")
        is_yet_to_be_shaped = not info.is_prepared and (spec.has_pipeline or spec.makes_spectrograms)
        if not takes(info) and not is_yet_to_be_shaped:
            raise InputError(
                "A backbone takes pictures or spectrograms with 1 or 3 channels, "
                f"but these samples are {format_shape(info.shape)}. Use layers or a template.",
                "model.backbone",
            )
        if info.audio and "teacher" in compiled.model:
            raise InputError("A teacher is for pictures. Leave it out.", "model.teacher")
        self.compiled = compiled
        self._info = info
        self.scale = "auto" if compiled.scratch else spec.dataset.scale
        """Beside networks from scratch, `dataset.scale` is theirs: pretrained weights bring their own scaling."""
        self._scratch = None
        if compiled.scratch:
            self._scratch = Layers(spec, info, compiled.scratch)
        # A policy looks at hundreds of models for one decision, and those share most of their parts.
        self._backbones = [
            Section(each, partial(validate, ChosenBackbone, place=f"model.backbone[{index}]"))
            for index, each in enumerate(compiled.model["backbone"])
        ]
        self._head = Section(compiled.model["head"], partial(validate, Head, place="model.head"))

    def model(self, params: Params) -> Pretrained | None:
        """The pretrained model at a point. None at a point that is trained from scratch."""
        if self._scratch and params[ORIGIN] == SCRATCH:
            return None
        backbones = [each.at(params) for each in self._backbones]
        if self._info.audio is not None:
            backbones = [self._on_clips(each, params) for each in backbones]
        teacher = fill(self.compiled.model.get("teacher"), params)
        return validate(Pretrained, {"backbone": backbones, "head": self._head.at(params), "teacher": teacher}, "model")

    def _on_clips(self, backbone: ChosenBackbone, params: Params) -> ChosenBackbone:
        """Checks that the backbone can take these clips. A speech backbone gets their frames as its resolution."""
        preparation = preparation_at(self.compiled.compiled, params)
        if preparation.window:
            raise InputError("A backbone takes whole clips. Leave this out.", "training.preparation.window")
        if not (is_for_speech(backbone.name) and backbone.resolution):
            return backbone
        if preparation.spectrogram != "whisper":
            message = f"{backbone.name} takes only its own spectrogram. Leave out `preparation` and `pipeline`."
            raise InputError(message, "training")
        frames = preparation.info(self._info).shape[0]
        most_frames = CATALOGUE[backbone.architecture].most_frames
        if frames > most_frames:
            seconds = most_frames // _FRAMES_A_SECOND
            raise InputError(f"{backbone.name} takes {seconds} s at most. Give less.", "dataset.audio.seconds")
        return backbone.model_copy(update={"resolution": frames})

    def training(self, params: Params) -> dict[str, Any]:
        model = self.model(params)
        if model is None:
            assert self._scratch
            return self._scratch.training(params)
        return self.training_of(model, params)

    def training_of(self, model: Pretrained, params: Params) -> dict[str, Any]:
        """The `training` section at a point whose model is `model`."""
        written = self.compiled.compiled.training
        if model.is_solved:
            return {"epochs": 1} | {key: fill(written[key], params) for key in SOLVED_KEYS if key in written}
        return dict(fill(written, params))

    def blueprint(self, params: Params) -> Blueprint:
        """A point's layers, for showing and sizing. Each backbone is one layer of it, so it cannot be built."""
        if (model := self.model(params)) is None:
            assert self._scratch
            return self._scratch.blueprint(params)
        if not model.backbones:
            raise _all_left_out()
        passes = len(model.head.averaged_mirrors)
        layers = []
        for backbone in model.backbones:
            size = backbone.whole.size
            options = backbone.model_dump(exclude={"name"})
            flops = passes * size.flops
            layers.append(Layer("Backbone", backbone.name, options, (size.width,), size.parameter_count, flops))
        width = sum(layer.output_shape[0] for layer in layers)
        layers.append(Layer("BatchNormalization", "standardised", {}, (width,), 2 * width, 0))
        for name, units in (("hidden", model.head.units), ("output", self._info.outputs)):
            if units:
                layers.append(Layer("Dense", name, {"units": units}, (units,), (width + 1) * units, 2 * width * units))
                width = units
        return Blueprint(self._info.shape, tuple(layers))

    def size(self, params: Params, measure: Measure) -> ModelSize:
        if self._scratch and params[ORIGIN] == SCRATCH:
            return self._scratch.size(params, measure)
        model = self.model(params)
        assert model is not None
        if not model.backbones:
            raise _all_left_out()
        return pretrained_size(model, self._info)

    def fix(self, document: dict[str, Any], params: Params) -> None:
        if (model := self.model(params)) is None:
            assert self._scratch
            self._scratch.fix(document, params)
            return
        document["model"] = model.document()
        if self.scale == "auto":
            document["dataset"].pop("scale", None)
        if model.is_solved:
            del document["training"]["epochs"]

    def pretrained_weights(self, params: Params) -> list[str]:
        model = self.model(params)
        if model is None:
            return []
        return list(dict.fromkeys(each.name for each in model.backbones))

    def describe(self, params: Params, parameter_count: int) -> str:
        if model := self.model(params):
            return describe_backbones(model)
        assert self._scratch
        return self._scratch.describe(params, parameter_count)

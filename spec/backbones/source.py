"""`model: {backbone: ...}` on one data set: each point's model and its size."""

from math import prod
from typing import Any

from cnntune.spec.backbones.catalogue import CATALOGUE, is_for_speech
from cnntune.spec.backbones.compiling import ORIGIN, SCRATCH, SOLVED_KEYS, CompiledBackbones
from cnntune.spec.backbones.sections import ChosenBackbone, Pretrained
from cnntune.spec.backbones.wording import describe_backbones
from cnntune.spec.base import Params
from cnntune.spec.errors import ImpossiblePointError, InputError
from cnntune.spec.footprint import ModelSize
from cnntune.spec.language.tree import fill
from cnntune.spec.network.blueprint import Blueprint, Layer
from cnntune.spec.network.layers.base import format_shape
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import SearchSpec
from cnntune.spec.sources import Layers, Measure, preparation_at
from cnntune.spec.text.validation import validate

_INTAKE_PASSES = 3
"""Over a sample's values, to crop, resize and standardise it."""


def takes(info: DatasetInfo) -> bool:
    return len(info.shape) == 3 and info.shape[2] in (1, 3) and info.kind != "sequences"


def pretrained_size(model: Pretrained, info: DatasetInfo) -> ModelSize:
    """Of the delivered model, with its head."""
    passes, sizes = len(model.head.averaged_mirrors), [each.whole.size for each in model.backbones]
    parts = [
        ModelSize(
            size.parameter_count, size.flops, size.channels, size.values, size.curved_values, size.layers
        ).on_windows(passes)
        for size in sizes
    ]
    width = sum(size.width for size in sizes)
    parts.append(ModelSize(2 * width, 0, values=passes * len(sizes) * _INTAKE_PASSES * prod(info.shape), layers=8))
    for units in filter(None, (model.head.units, info.outputs)):
        parts.append(ModelSize((width + 1) * units, 2 * width * units, units, units, layers=1))
        width = units
    return ModelSize.of_ensemble(parts)


def _all_left_out() -> ImpossiblePointError:
    return ImpossiblePointError("Every backbone is left out. Give one a resolution.", "model.backbone")


class Backbones:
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
        self._scratch = compiled.scratch and Layers(spec, info, compiled.scratch)

    def model(self, params: Params) -> Pretrained | None:
        """None at a point that is trained from scratch."""
        if self._scratch and params[ORIGIN] == SCRATCH:
            return None
        model = validate(Pretrained, fill(self.compiled.model, params), "model")
        if self._info.audio is None:
            return model
        return model.model_copy(update={"backbone": tuple(self._on_clips(each, params) for each in model.backbone)})

    def _on_clips(self, backbone: ChosenBackbone, params: Params) -> ChosenBackbone:
        preparation = preparation_at(self.compiled.compiled, params)
        if preparation.window:
            raise InputError("A backbone takes whole clips. Leave this out.", "training.preparation.window")
        if not (is_for_speech(backbone.name) and backbone.resolution):
            return backbone
        if preparation.spectrogram != "whisper":
            message = f"{backbone.name} takes only its own spectrogram. Leave out `preparation` and `pipeline`."
            raise InputError(message, "training")
        frames, most = preparation.info(self._info).shape[0], CATALOGUE[backbone.architecture].most_frames
        if frames > most:
            raise InputError(f"{backbone.name} takes {most // 100} s at most. Give less.", "dataset.audio.seconds")
        return backbone.model_copy(update={"resolution": frames})

    def training(self, params: Params) -> dict[str, Any]:
        model, written = self.model(params), self.compiled.compiled.training
        if model is None:
            assert self._scratch
            return self._scratch.training(params)
        if model.is_solved:
            return {"epochs": 1} | {key: fill(written[key], params) for key in SOLVED_KEYS if key in written}
        return dict(fill(written, params))

    def blueprint(self, params: Params) -> Blueprint:
        """A backbone stands in it as one layer, so this is for showing and sizing, not for building."""
        if (model := self.model(params)) is None:
            assert self._scratch
            return self._scratch.blueprint(params)
        if not model.backbones:
            raise _all_left_out()
        passes = len(model.head.averaged_mirrors)
        layers = [
            Layer(
                "Backbone",
                each.name,
                each.model_dump(exclude={"name"}),
                (size.width,),
                size.parameter_count,
                passes * size.flops,
            )
            for each in model.backbones
            for size in [each.whole.size]
        ]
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
        return list(dict.fromkeys(each.name for each in model.backbones)) if model else []

    def describe(self, params: Params, parameter_count: int) -> str:
        if model := self.model(params):
            return describe_backbones(model)
        assert self._scratch
        return self._scratch.describe(params, parameter_count)

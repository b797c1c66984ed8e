"""Shows where in a picture, a sound or a signal the evidence for a model's answer lies."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cnntune.dataset.decoders.samples import only_sample_in
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.errors import InputError, suggest
from cnntune.spec.limits import Limits
from cnntune.spec.tasks.base import TaskRules
from cnntune.spec.wire.model_card import ModelCard
from cnntune.worker.training.export.carded import CardedModel
from cnntune.worker.training.export.frontend import after_spectrogram
from cnntune.worker.training.export.predicting import DeliveredModel
from cnntune.worker.training.review.canvases import canvas_for
from cnntune.worker.training.review.occlusion import Box, heat_map
from cnntune.worker.training.tasks.base import Array

_SHOWN_SIDES = (384, 1024)
"""The least and the most that the longer side of a drawing has."""
_HEAT_COLOUR = (255, 40, 0)
_MOST_COVER = 0.6
"""The opacity of the colour at the hottest place, where the picture must still show through."""
_DIMMING = 0.45
"""The share of its brightness that a place without heat loses."""
_SMALLEST_PROBABILITY = 1e-38
"""About the least that float32 holds. It stands in for 0, which has no logarithm."""
_ROUNDING = 1e-7
"""About the least that float32 can take off 1. It stands in where every probability of the rest was rounded to 0."""


@dataclass(frozen=True)
class Explanation:
    """A heat map for one of a model's outputs on one sample, with the picture to draw it on."""

    label: str
    """The class, tag or target that it is about."""
    heat: Array
    """From 0 to 1, as (height, width). For a picture file, those are the file's own."""
    picture: Image.Image

    def drawing(self) -> Image.Image:
        """The picture, red where the evidence lies and dimmed where there is none."""
        longer = max(self.picture.size)
        scale = np.clip(longer, *_SHOWN_SIDES) / longer
        size = max(round(self.picture.width * scale), 1), max(round(self.picture.height * scale), 1)
        heat = _resized(self.heat, size)[..., None]
        pixels = np.asarray(self.picture.convert("RGB").resize(size)) * (1 - _DIMMING * (1 - heat))
        cover = _MOST_COVER * heat**2
        return Image.fromarray((pixels * (1 - cover) + np.array(_HEAT_COLOUR) * cover).round().astype(np.uint8))


def explain_file(model: CardedModel, file: Path, label: str | None, limits: Limits) -> Explanation:
    """Explains the answer for a file, or the output `label`. Of a long recording, it takes the strongest window."""
    sample = only_sample_in(file, model.card.data, limits)
    outputs = model.outputs(sample.inputs)
    column = _column(model.card, model.pooled(sample, outputs), label)
    explanation = _explain(model.outputs, model, sample.inputs[outputs[:, column].argmax()], column)
    if model.card.data.kind == "images":
        return _on_the_file(explanation, file, model.card)
    return explanation


def explain_sample(model: DeliveredModel, data: PackedSet, index: int, label: str | None) -> Explanation:
    """Explains the answer for a sample of the model's own data set, or the output `label`."""
    info = model.card.data
    sample = data.gather([index])[0].astype(np.float32)
    run: Callable[[Array], Array] = model.outputs
    if info.audio and info.audio.spectrogram:
        run = _runner_of(after_spectrogram(model.keras))
    else:
        sample = sample.reshape(info.input_shape)
    return _explain(run, model, sample, _column(model.card, run(sample[None])[0], label))


def _runner_of(network: keras.Model) -> Callable[[Array], Array]:
    return lambda batch: np.asarray(network(batch, training=False))


def _explain(run: Callable[[Array], Array], model: CardedModel, sample: Array, column: int) -> Explanation:
    info = model.card.data
    canvas = canvas_for(sample, info)
    answer = run(sample[None])[0, column]

    def evidence(boxes: list[Box]) -> Array:
        batches = (boxes[start : start + model.batch_size] for start in range(0, len(boxes), model.batch_size))
        outputs = np.concatenate([run(np.stack(list(map(canvas.without, batch)))) for batch in batches]).astype(float)
        if not info.rules.has_classes:
            # Any change of a predicted number counts against it.
            return np.asarray(-np.abs(outputs[:, column] - answer))
        return _log_odds(outputs, column, info.rules)

    names = list(info.classes) or info.target_names
    return Explanation(names[column], heat_map(canvas.shape, evidence), canvas.picture())


def _log_odds(outputs: Array, column: int, rules: TaskRules) -> Array:
    """One output's log-odds. Taken against the other classes, they still move where its probability is rounded to 1."""
    own = outputs[:, column]
    rest = 1 - own
    if rules.is_exclusive:
        rest = np.delete(outputs, column, axis=1).sum(axis=1)
    least = _SMALLEST_PROBABILITY if (rest > 0).any() else _ROUNDING
    return np.asarray(np.log(own.clip(least)) - np.log(rest.clip(least)))


def _column(card: ModelCard, outputs: Array, label: str | None) -> int:
    """The output to explain: the one named, or else the answer, the likeliest tag, or the first target."""
    names = list(card.data.classes) or card.data.target_names
    if label is None and card.data.rules.is_exclusive:
        label = card.answer("", outputs.tolist())["label"]
    if label is None and card.data.rules.has_classes:
        return int(outputs.argmax())
    if label is None:
        return 0
    if label not in names:
        raise InputError(f"The model has no {label!r}. {suggest(label, names)}", "label")
    return names.index(label)


def _on_the_file(explanation: Explanation, file: Path, card: ModelCard) -> Explanation:
    """Undoes the stretching, cropping or padding by which the picture became the model's input."""
    if card.data.levels:
        return explanation
    try:
        with Image.open(file) as stored:
            photo = ImageOps.exif_transpose(stored).convert("RGB")
    except UnidentifiedImageError:
        return explanation
    height, width = explanation.heat.shape
    across, down = photo.width / width, photo.height / height
    if card.data.options.fit == "crop":
        across = down = min(across, down)
    elif card.data.options.fit != "stretch":
        across = down = max(across, down)
    seen = Image.fromarray(_resized(explanation.heat, (round(width * across), round(height * down))))
    # Cropping beyond the edge fills in zeros, for the parts of the photo that the model did not see.
    left, top = (seen.width - photo.width) // 2, (seen.height - photo.height) // 2
    heat = np.asarray(seen.crop((left, top, left + photo.width, top + photo.height)))
    return Explanation(explanation.label, heat, photo)


def _resized(heat: Array, size: tuple[int, int]) -> Array:
    return np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR))

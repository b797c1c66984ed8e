"""The parts of the program that `export` writes beside a model. `program.py` copies out those that it needs.

They run where cnntune is not installed, so each uses only the imports below and its own. Only functions are copied, so
constants are local, and a new helper must be listed in `program.py`. Users read them to learn how to call their model.
"""

import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def open_onnx(path: Path) -> tuple[Callable[[Any], Any], dict[str, Any]]:
    """Opens an ONNX model. Returns a function from a batch to its outputs, and the card that describes the model."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    card = json.loads(session.get_modelmeta().custom_metadata_map["cnntune.json"])

    def run(batch: Any) -> Any:
        return session.run(["output"], {"input": batch})[0]

    return run, card


def open_tflite(path: Path, threads: int | None = None) -> tuple[Callable[[Any], Any], dict[str, Any]]:
    """Opens a LiteRT model. Returns a function from a batch to its outputs, and the card that describes the model."""
    import zipfile

    from ai_edge_litert.interpreter import Interpreter

    serve = Interpreter(str(path), num_threads=threads).get_signature_runner()
    # The card is in a zip archive at the end of the model's file.
    with zipfile.ZipFile(path) as archive:
        card = json.loads(archive.read("cnntune.json"))
    # In a whole-integer file, an integer q stands for (q - zero) * step. In any other, the steps are 0.
    input_step, input_zero = serve.get_input_details()["input"]["quantization"]
    output_step, output_zero = serve.get_output_details()["output"]["quantization"]

    def run(batch: Any) -> Any:
        if not input_step:
            return serve(input=batch)["output"]
        integers = np.clip(np.round(batch / input_step) + input_zero, -128, 127).astype(np.int8)
        outputs = serve(input=integers)["output"]
        return (outputs.astype(np.float32) - output_zero) * output_step

    return run, card


def read_picture(path: str, card: dict[str, Any]) -> tuple[list[Any], list[float]]:
    """Prepares a picture as it was for training. Returns a list of one input for the model, and one weight for it."""
    from PIL import Image, ImageOps

    height, width, channels = card["data"]["shape"]
    options = card["data"]["options"]
    with Image.open(path) as stored:
        # A large JPEG is decoded at a fraction of its size, as it was for training.
        longer_side = max(height, width)
        stored.draft(None, (longer_side, longer_side))
        image = ImageOps.exif_transpose(stored)
    # These are Pillow's modes for integers of 16 or 32 bits, and for floats.
    if image.mode.startswith(("I", "F")):
        raise ValueError("Save this picture with 8 bits in a channel.")
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, options["background"] or "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    mode = "RGB" if channels == 3 else "L"
    image = fitted(image.convert(mode), width, height, options["fit"])
    pixels = np.asarray(image).reshape(height, width, channels)
    return [pixels / card["input"]["pixel_divisor"]], [1.0]


def fitted(image: Any, width: int, height: int, fit: str) -> Any:
    """Brings a picture to the model's size. `fit` is "crop", "stretch" or "pad"."""
    from PIL import Image, ImageOps

    if fit == "crop":
        return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    if fit == "stretch":
        return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
    ratio = min(width / image.width, height / image.height)
    size = max(1, round(image.width * ratio)), max(1, round(image.height * ratio))
    inner = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
    padded = Image.new(inner.mode, (width, height))
    padded.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
    return padded


def read_sound(path: str, card: dict[str, Any]) -> tuple[list[Any], list[float]]:
    """Prepares a sound as it was for training. Returns the model's inputs, and a weight for each.

    A long sound is cut into windows that overlap by half. The louder a window, the more it weighs.
    """
    from fractions import Fraction

    import soundfile

    channels, file_rate = soundfile.read(path, dtype="float32", always_2d=True)
    values = channels.mean(axis=1)
    if not len(values):
        raise ValueError("It holds no sound.")

    # The model takes `length` values at up/down times the file's rate. They cover `span` of the file's values.
    audio = card["data"]["audio"]
    length = audio["length"]
    up, down = Fraction(audio["sample_rate"], file_rate).limit_denominator(1000).as_integer_ratio()
    span = math.ceil(length * down / up)
    # Up to a hundredth more is only rounding, and needs no second window.
    if len(values) <= 1.01 * span:
        return [resampled(values, 0, up, down, length)], [1.0]

    hop = max(1, span // 2)
    last_start = len(values) - span
    starts = np.array([*range(0, last_start, hop), last_start])
    # A window's energy is that of the part which it adds, plus that of the part which the window before it added.
    added_parts = np.split(values, starts[:-1] + span)
    added_energies = np.array([part.var() * len(part) for part in added_parts])
    energies = added_energies + np.append(0, added_energies[:-1])

    silence = 1e-3 * energies.max()
    audible = np.flatnonzero(energies > silence)
    if not len(audible):
        return [resampled(values, 0, up, down, length)], [1.0]
    windows = [resampled(values, start, up, down, length) for start in starts[audible]]
    return windows, list(energies[audible])


def resampled(values: Any, start: int, up: int, down: int, length: int) -> Any:
    """Returns `length` values from `start` on, at up/down times the rate. Past the end of the sound they are 0.

    The filter is a Kaiser-windowed sinc, the same as that of `scipy.signal.resample_poly`.
    """
    half_width = 10 * max(up, down)
    sinc = np.sinc(np.arange(-half_width, half_width + 1) / max(up, down))
    taps = sinc * np.kaiser(len(sinc), beta=5.0)
    taps *= up / taps.sum()

    # Positions are counted at `up` times the file's rate, where each input and each output falls on a whole number.
    centres = np.arange(length) * down
    result = np.zeros(length)
    neighbours = half_width // up + 1
    for step in range(-neighbours, neighbours + 1):
        sources = centres // up + step
        offsets = centres - sources * up
        is_in_sound = (start + sources >= 0) & (start + sources < len(values))
        used = is_in_sound & (np.abs(offsets) <= half_width)
        result[used] += values[start + sources[used]] * taps[offsets[used] + half_width]
    end_of_sound = math.ceil((len(values) - start) * up / down)
    result[end_of_sound:] = 0
    return result


def read_array(path: str, card: dict[str, Any]) -> tuple[list[Any], list[float]]:
    """Reads one sample, already prepared, from a `.npy` file. Returns a list of one input, and one weight for it."""
    values = np.load(path)
    shape = tuple(card["data"]["shape"])
    # The file may leave out a last axis of one channel.
    if shape not in (values.shape, (*values.shape, 1)):
        raise ValueError(f"It has shape {values.shape}, but the model takes {shape}.")
    return [values.reshape(shape)], [1.0]


def answer(outputs: Any, weights: list[float], card: dict[str, Any]) -> dict[str, Any]:
    """Turns the model's outputs for one file, a row for each of its inputs, into an answer."""
    task = card["data"]["task"]
    if task == "multilabel":
        # A file has a tag if any of its windows has.
        output = outputs.max(axis=0).tolist()
    else:
        output = np.average(outputs, axis=0, weights=weights).tolist()
    if task == "regression":
        return {"values": output}

    probabilities = dict(zip(card["data"]["classes"], output, strict=True))
    thresholds = card["thresholds"]
    if task == "multilabel":
        label = ", ".join(tag for tag, probability in probabilities.items() if probability >= thresholds.get(tag, 0.5))
    else:
        label = chosen_class(probabilities, thresholds)
    return {"label": label, "probabilities": probabilities}


def chosen_class(probabilities: dict[str, float], thresholds: dict[str, float]) -> str:
    """The likeliest class. With two classes, one may instead have a threshold from which it is chosen."""
    if not thresholds:
        return max(probabilities, key=lambda name: probabilities[name])
    [(positive, threshold)] = thresholds.items()
    if probabilities[positive] >= threshold:
        return positive
    [negative] = probabilities.keys() - {positive}
    return negative


def main(model: Path, open_model: Callable[..., Any], read: Callable[..., Any]) -> None:
    """Prints a line of JSON for each file that the command line names."""
    if len(sys.argv) < 2:
        sys.exit(f"Name the files: python {sys.argv[0]} FILE [FILE ...]")
    run, card = open_model(model)
    for path in sys.argv[1:]:
        try:
            inputs, weights = read(path, card)
        except (OSError, RuntimeError, ValueError) as error:
            sys.exit(f"{path} cannot be used. {error}")
        # The model gets each input as a batch of one.
        outputs = np.concatenate([run(each[np.newaxis].astype(np.float32)) for each in inputs])
        print(json.dumps({"path": path, **answer(outputs, weights, card)}))

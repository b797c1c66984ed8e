"""The parts of the program that `export` writes beside a model. `program.py` copies out those that it needs.

They run where cnntune is not installed, so each uses only the imports below and its own.
"""

import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def open_onnx(path: Path) -> tuple[Callable[[Any], Any], dict[str, Any]]:
    """A function from a batch to its outputs, and the model's card."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    card = json.loads(session.get_modelmeta().custom_metadata_map["cnntune.json"])
    return lambda batch: session.run(["output"], {"input": batch})[0], card


def open_tflite(path: Path, threads: int | None = None) -> tuple[Callable[[Any], Any], dict[str, Any]]:
    """A function from a batch to its outputs, and the model's card."""
    import zipfile

    from ai_edge_litert.interpreter import Interpreter

    serve = Interpreter(str(path), num_threads=threads).get_signature_runner()
    with zipfile.ZipFile(path) as archive:
        card = json.loads(archive.read("cnntune.json"))
    # In a whole-integer file, an integer q stands for (q - zero) * step. In any other, the steps are 0.
    input_step, input_zero = serve.get_input_details()["input"]["quantization"]
    output_step, output_zero = serve.get_output_details()["output"]["quantization"]

    def run(batch: Any) -> Any:
        if not input_step:
            return serve(input=batch)["output"]
        integers = np.clip(np.round(batch / input_step) + input_zero, -128, 127).astype(np.int8)
        return (serve(input=integers)["output"].astype(np.float32) - output_zero) * output_step

    return run, card


def read_picture(path: str, card: dict[str, Any]) -> tuple[list[Any], list[float]]:
    """The model's inputs for a file, and how much each counts. A picture gives one."""
    from PIL import Image, ImageOps

    (height, width, channels), options = card["data"]["shape"], card["data"]["options"]
    with Image.open(path) as stored:
        # A large JPEG is decoded at a fraction of its size, as it was for training.
        stored.draft(None, (max(height, width),) * 2)
        image = ImageOps.exif_transpose(stored)
    if image.mode[0] in "IF":
        raise ValueError("Save this picture with 8 bits in a channel.")
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, options["background"] or "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L")

    if options["fit"] == "crop":
        image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    elif options["fit"] == "stretch":
        image = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
    else:
        ratio = min(width / image.width, height / image.height)
        size = max(1, round(image.width * ratio)), max(1, round(image.height * ratio))
        inner = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
        image = Image.new(inner.mode, (width, height))
        image.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
    return [np.asarray(image).reshape(height, width, channels) / card["input"]["pixel_divisor"]], [1.0]


def read_sound(path: str, card: dict[str, Any]) -> tuple[list[Any], list[float]]:
    """The model's inputs for a file, and how much each counts: windows that overlap by half, without the silent."""
    from fractions import Fraction

    import soundfile

    channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    values, audio = channels.mean(axis=1), card["data"]["audio"]
    if not len(values):
        raise ValueError("It holds no sound.")
    up, down = Fraction(audio["sample_rate"], rate).limit_denominator(1000).as_integer_ratio()
    span = math.ceil(audio["length"] * down / up)
    if len(values) <= 1.01 * span:
        return [resampled(values, 0, up, down, audio["length"])], [1.0]

    starts = np.array([*range(0, len(values) - span, max(1, span // 2)), len(values) - span])
    added = np.array([part.var() * len(part) for part in np.split(values, starts[:-1] + span)])
    energies = added + np.append(0, added[:-1])
    heard = np.flatnonzero(energies > 1e-3 * energies.max()).tolist() or [0]
    windows = [resampled(values, starts[place], up, down, audio["length"]) for place in heard]
    return windows, [energies[place] or 1.0 for place in heard]


def resampled(values: Any, start: int, up: int, down: int, length: int) -> Any:
    """`length` values from `start` on, at up/down times the rate, through a Kaiser-windowed sinc filter."""
    reach = 10 * max(up, down)
    taps = np.sinc(np.arange(-reach, reach + 1) / max(up, down)) * np.kaiser(2 * reach + 1, 5.0)
    taps *= up / taps.sum()
    # Places are counted at `up` times the file's rate, where each input and each output falls on a whole number.
    centres, result = np.arange(length) * down, np.zeros(length)
    for step in range(-(reach // up) - 1, reach // up + 2):
        sources = centres // up + step
        offsets = centres - sources * up
        exists = (np.abs(offsets) <= reach) & (start + sources >= 0) & (start + sources < len(values))
        result[exists] += values[start + sources[exists]] * taps[offsets[exists] + reach]
    result[math.ceil((len(values) - start) * up / down) :] = 0
    return result


def read_array(path: str, card: dict[str, Any]) -> tuple[list[Any], list[float]]:
    """The model's inputs for a file, and how much each counts. A `.npy` file holds one, prepared as the card says."""
    values, shape = np.load(path), tuple(card["data"]["shape"])
    if shape not in (values.shape, (*values.shape, 1)):
        raise ValueError(f"It has shape {values.shape}, but the model takes {shape}.")
    return [values.reshape(shape)], [1.0]


def answer(outputs: Any, weights: list[float], card: dict[str, Any]) -> dict[str, Any]:
    """From the outputs for a file's inputs. A tag counts if any window has it. Otherwise they are averaged."""
    task, thresholds = card["data"]["task"], card["thresholds"]
    output = (outputs.max(axis=0) if task == "multilabel" else np.average(outputs, 0, weights)).tolist()
    if task == "regression":
        return {"values": output}
    probabilities = dict(zip(card["data"]["classes"], output, strict=True))
    if task == "multilabel":
        label = ", ".join(tag for tag, value in probabilities.items() if value >= thresholds.get(tag, 0.5))
    elif thresholds:
        [(positive, threshold)] = thresholds.items()
        [negative] = probabilities.keys() - {positive}
        label = positive if probabilities[positive] >= threshold else negative
    else:
        label = max(probabilities, key=probabilities.__getitem__)
    return {"label": label, "probabilities": probabilities}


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
        outputs = np.concatenate([run(each[None].astype(np.float32)) for each in inputs])
        print(json.dumps({"path": path, **answer(outputs, weights, card)}))

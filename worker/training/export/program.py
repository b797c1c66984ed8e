"""Writes the Python program that runs an exported model without cnntune or TensorFlow."""

import inspect
from collections.abc import Callable
from pathlib import Path

from cnntune.spec.wire.input_steps import InputSteps
from cnntune.spec.wire.model_card import ModelCard
from cnntune.spec.wire.shipping import format_of
from cnntune.worker.training.export import standalone

_RUNTIMES = {"onnx": (standalone.open_onnx, "onnxruntime"), "tflite": (standalone.open_tflite, "ai-edge-litert")}
"""For each format: the function that opens it, and the package that it needs."""
_READERS: dict[str, tuple[list[Callable[..., object]], str]] = {
    "picture": ([standalone.read_picture, standalone.fitted], "pillow"),
    "sound": ([standalone.read_sound, standalone.resampled], "soundfile"),
    "array": ([standalone.read_array], "numpy"),
}
"""For each kind of file: the function that reads it, followed by its helpers, and the package that they need."""


def program_path(model: Path) -> Path:
    """`model.onnx` gives `model_onnx.py`: `model.py` is often the user's own, and each format has its program."""
    return model.with_name(f"{model.stem}_{format_of(model)}.py")


def program_text(model: Path, card: ModelCard) -> str:
    """The program's source: those functions of `standalone.py` that this model needs.

    The program reads all settings from the model's card, so it also serves a later model for the same kind of file.
    """
    opener, runtime = _RUNTIMES[format_of(model)]
    readers, package = _READERS[InputSteps.of(card.data).reads]
    source = inspect.getsource(standalone)
    imports = source[source.index("import json") : source.index("\n\n\ndef ")]
    top = (
        f'"""Runs the exported model beside it on the files that you name.\n\n'
        f'It needs: pip install {runtime} {package}\n"""\n\n{imports}\n'
    )
    functions = [opener, *readers, standalone.answer, standalone.chosen_class, standalone.main]
    bottom = (
        'if __name__ == "__main__":\n'
        f"    main(Path(__file__).with_name({model.name!a}), {opener.__name__}, {readers[0].__name__})\n"
    )
    return "\n\n".join([top, *map(inspect.getsource, functions), bottom])

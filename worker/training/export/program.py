"""Writes the Python program that runs an exported model without cnntune or TensorFlow."""

import inspect
from collections.abc import Callable
from pathlib import Path

from cnntune.spec.wire.input_steps import InputSteps
from cnntune.spec.wire.model_card import ModelCard
from cnntune.spec.wire.shipping import format_of
from cnntune.worker.training.export import standalone

_RUNTIMES = {"onnx": (standalone.open_onnx, "onnxruntime"), "tflite": (standalone.open_tflite, "ai-edge-litert")}
_READERS: dict[str, tuple[list[Callable[..., object]], str]] = {
    "picture": ([standalone.read_picture], "pillow"),
    "sound": ([standalone.read_sound, standalone.resampled], "soundfile"),
    "array": ([standalone.read_array], "numpy"),
}


def program_path(model: Path) -> Path:
    """`model.onnx` gives `model_onnx.py`: `model.py` is often the user's own, and each format has its program."""
    return model.with_name(f"{model.stem}_{format_of(model)}.py")


def program_text(model: Path, card: ModelCard) -> str:
    """It reads all else from the card in the model, so it also serves a later model for the same kind of file."""
    opener, runtime = _RUNTIMES[format_of(model)]
    readers, package = _READERS[InputSteps.of(card.data).reads]
    source = inspect.getsource(standalone)
    imports = source[source.index("import json") : source.index("\n\n\ndef ")]
    return "\n\n".join(
        [
            f'"""Runs the exported model beside it on the files that you name.\n\n'
            f'It needs: pip install {runtime} {package}\n"""\n\n{imports}\n',
            *map(inspect.getsource, [opener, *readers, standalone.answer, standalone.main]),
            'if __name__ == "__main__":\n'
            f"    main(Path(__file__).with_name({model.name!a}), {opener.__name__}, {readers[0].__name__})\n",
        ]
    )

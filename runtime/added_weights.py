"""An operator's own weights for one of the catalogue's architectures, such as `resnet50.chest_xrays.safetensors`."""

import hashlib
from pathlib import Path

from cnntune.spec.backbones.catalogue import CATALOGUE, architecture_of
from cnntune.spec.backbones.tensor_shapes import fits, tensor_shapes
from cnntune.spec.errors import SetupError
from cnntune.spec.wire.model_card import Credit


def credit_of(name: str, file: Path) -> Credit:
    """The file's licence and credit, with its checksum as the revision.

    Raises SetupError unless its tensors are those of the architecture.
    """
    from safetensors import SafetensorError, safe_open

    architecture = CATALOGUE[architecture_of(name)]
    try:
        with safe_open(file, "np") as opened:
            stated = opened.metadata() or {}
            keys = opened.keys()
            found = {key: opened.get_slice(key) for key in keys}
            shapes = {key: each.get_shape() for key, each in found.items() if each.get_dtype() in ("F16", "F32")}
    except SafetensorError:
        raise SetupError(f"{file.name} is damaged, or is not a safetensors file.") from None
    for key, wanted in tensor_shapes(architecture.name).items():
        if key not in shapes or not fits(shapes[key], wanted):
            raise SetupError(
                f"{file.name} has no {key} that fits {architecture.name}. Save it in float32 or float16, "
                f"with the names and shapes of {architecture.repository}."
            )
    with file.open("rb") as content:
        checksum = hashlib.file_digest(content, "sha256").hexdigest()
    licence = stated.get("license", "not stated")
    credit = stated.get("credit", "weights added by the operator")
    return Credit(name=name, repository="", revision=checksum, licence=licence, credit=credit)

"""An operator's own weights for one of the catalogue's architectures, such as `resnet50.chest_xrays.safetensors`."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from cnntune.spec.backbones import operations as op
from cnntune.spec.backbones.catalogue import CATALOGUE, architecture_of
from cnntune.spec.errors import SetupError
from cnntune.spec.wire.model_card import Credit


def credit_of(name: str, file: Path) -> Credit:
    """Its revision is the file's checksum. Raises SetupError unless the tensors are those of the architecture."""
    from safetensors import SafetensorError, safe_open

    architecture = CATALOGUE[architecture_of(name)]
    try:
        with safe_open(file, "np") as opened:
            stated, keys = opened.metadata() or {}, opened.keys()
            found = {key: opened.get_slice(key) for key in keys}
            widths = {key: each.get_shape()[:1] for key, each in found.items() if each.get_dtype() in ("F16", "F32")}
    except SafetensorError:
        raise SetupError(f"{file.name} is damaged, or is not a safetensors file.") from None
    for key, width in _tensors(tuple(each for block in architecture.blocks for each in block)):
        if key not in widths or (width and widths[key] != [width]):
            raise SetupError(
                f"{file.name} has no {key} that fits {architecture.name}. Save it in float32 or float16, "
                f"with the names and shapes of {architecture.repository}."
            )
    with file.open("rb") as content:
        checksum = hashlib.file_digest(content, "sha256").hexdigest()
    licence, credit = stated.get("license", "not stated"), stated.get("credit", "weights added by the operator")
    return Credit(name=name, repository="", revision=checksum, licence=licence, credit=credit)


def _tensors(block: op.Block) -> Iterator[tuple[str, int | None]]:
    """The chief tensor of each operation, with its number of outputs where the operation says that."""
    for operation in block:
        match operation:
            case op.Conv():
                yield f"{operation.key}.weight", operation.filters
                if operation.batch_norm:
                    yield f"{operation.batch_norm}.running_var", operation.filters
            case op.Dense():
                yield f"{operation.key}.weight", operation.units
            case op.LayerNorm():
                yield f"{operation.key}.weight", None
            case op.Residual():
                yield from _tensors((*operation.body, *operation.shortcut))
            case op.Gate():
                yield from _tensors(operation.body)

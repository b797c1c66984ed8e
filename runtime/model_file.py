"""The card in a delivered model's file. This needs no TensorFlow."""

import json
import zipfile
from pathlib import Path

from cnntune.spec.errors import InputError
from cnntune.spec.wire.model_card import CARD_FORMAT, CARD_NAME, ModelCard
from cnntune.spec.wire.shipping import format_of

KERAS_CONFIG = "config.json"


def model_in(path: Path) -> Path:
    """The model that a path means: the file itself, or the best.keras in a search's folder of results."""
    if path.is_dir():
        return path / "best.keras"
    return path


def read_card(path: Path) -> ModelCard:
    """Reads the card of a Keras, ONNX or LiteRT file that cnntune wrote."""
    try:
        card = json.loads(_card_text(path))
        if card["format"] <= CARD_FORMAT:
            return ModelCard.from_document(card)
    except (OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is not a model from cnntune. Give a search's best.keras, as it was written."
        ) from None
    raise InputError(f"{path} was written by a newer cnntune. Upgrade to use it.")


def _card_text(path: Path) -> str | bytes:
    if format_of(path) == "onnx":
        return _onnx_card(path)
    return _zipped_card(path)


def _zipped_card(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        if CARD_NAME not in archive.namelist() and KERAS_CONFIG in archive.namelist():
            raise InputError(
                f"{path} has no card, which Keras leaves out when it saves. If it came from a search's model, "
                "add --card with that best.keras."
            )
        return archive.read(CARD_NAME)


def _onnx_card(path: Path) -> str:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError from error
    return str({entry.key: entry.value for entry in model.metadata_props}[CARD_NAME])


def add_card(path: Path, card: ModelCard) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(CARD_NAME, card.to_json())

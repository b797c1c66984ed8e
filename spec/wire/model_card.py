"""What cnntune adds to an exported `.keras` archive. Keras ignores it."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from cnntune.spec.base import Payload
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.wire.input_steps import InputSteps

CARD_NAME = "cnntune.json"
CARD_FORMAT = 3
"""Raised whenever a reader of the format before would prepare files wrongly, as it would ignore a background."""
_APPLIED = ("scaling", "mean", "variance", "target_mean", "target_spread")
"""The fields of `data` that the model applies by itself."""
_APPLIED_KEY = "already_in_the_model"
"""Where the card keeps those fields. Under `data`, a person might apply them a second time."""


class Credit(Payload):
    """Pretrained weights that a model holds. Their licence goes with the model."""

    name: str
    repository: str
    revision: str
    licence: str
    credit: str
    caveat: str = ""
    """What their publisher says beyond the licence, such as the terms of the data that they were trained on."""


class ModelCard(Payload):
    """All that is needed to prepare new files as the training data was, and to name the outputs."""

    format: int = CARD_FORMAT
    search_id: str
    trial: int
    data: DatasetInfo
    backbones: tuple[Credit, ...] = ()
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    """The least probability at which a class is chosen: for the positive one of two classes, or for any tags."""
    objective: str | None = None
    """The metric that ranked the search's trials. None in a card of 0.2.0 or earlier."""
    takes_integers: bool = False
    """Whether the model is a whole-integer LiteRT file."""

    @model_validator(mode="after")
    def _thresholds_fit_the_task(self) -> Self:
        if unknown := self.thresholds.keys() - self.data.classes.keys():
            raise ValueError(f"There is a threshold for {min(unknown)!r}, which is not a class.")
        if len(self.thresholds) > self.data.rules.most_thresholds(len(self.data.classes)):
            raise ValueError("A threshold is for one of two classes, or for tags.")
        return self

    def to_json(self) -> str:
        """The text of `cnntune.json`."""
        document = self.model_dump(mode="json")
        applied = {key: document["data"].pop(key) for key in _APPLIED}
        steps = InputSteps.of(self.data, as_integers=self.takes_integers)
        return json.dumps(document | {"input": steps.model_dump(), _APPLIED_KEY: applied})

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """From a parsed `cnntune.json` of any format."""
        return cls.model_validate(document | {"data": document["data"] | document.get(_APPLIED_KEY, {})})

    def answer(self, path: str, output: Sequence[float]) -> dict[str, Any]:
        """The model's output for one file, as an item of `cnntune predict --json`.

        >>> card.answer("new.jpg", [0.2, 0.8])
        {'path': 'new.jpg', 'label': 'dog', 'confidence': 0.8, 'probabilities': {'cat': 0.2, 'dog': 0.8}}
        """
        answer = {"path": path} | self.data.rules.answer(output, list(self.data.classes), self.thresholds)
        if self.thresholds:
            answer["thresholds"] = self.thresholds
        return answer

"""Follows a model's answers through a long recording, and joins them into events."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from cnntune.dataset.decoders.samples import named_failure
from cnntune.dataset.timeline.reading import check_timeline, open_recording
from cnntune.dataset.timeline.spans import Span
from cnntune.worker.training.export.carded import CardedModel


@dataclass
class _Event:
    label: str
    start: float
    end: float
    summed_confidence: float = 0.0
    windows: int = 0


class Timeline:
    """Iterating gives an item for each event, as soon as it has ended. Those of several tags may overlap.

    >>> next(iter(Timeline(model, Path("night.wav"))))
    {'path': 'night.wav', 'start': 3.2, 'end': 4.1, 'unit': 'seconds', 'label': 'owl', 'confidence': 0.97}
    """

    def __init__(self, model: CardedModel, file: Path, name: str | None = None) -> None:
        check_timeline(model.card.data)
        self._model, self._file, self._name = model, file, name or str(file)
        with named_failure(file):
            self.recording = open_recording(file, model.card.data)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        going_on: dict[str, _Event] = {}
        for span, confidences in self._answers():
            for label in list(going_on):
                if label not in confidences or going_on[label].end != span.start:
                    yield self._item(going_on.pop(label))
            for label, confidence in confidences.items():
                event = going_on.setdefault(label, _Event(label, span.start, span.end))
                event.end, event.windows = span.end, event.windows + 1
                event.summed_confidence += confidence
        yield from map(self._item, going_on.values())

    def _answers(self) -> Iterator[tuple[Span, dict[str, float]]]:
        """Each span with its class, or its tags, chosen as for a single sample."""
        with named_failure(self._file):
            while spans := list(islice(self.recording.spans, self._model.batch_size)):
                outputs = self._model.outputs(np.stack([span.window for span in spans]))
                for span, output in zip(spans, outputs, strict=True):
                    answer = self._model.card.answer(self._name, output.tolist())
                    yield (
                        span,
                        {each: answer["probabilities"][each] for each in answer.get("labels", [answer["label"]])},
                    )

    def _item(self, event: _Event) -> dict[str, Any]:
        times = {"start": round(event.start, 4), "end": round(event.end, 4), "unit": self.recording.unit}
        return {
            "path": self._name,
            **times,
            "label": event.label,
            "confidence": event.summed_confidence / event.windows,
        }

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
    """A run of adjoining windows that have the same class or tag."""

    label: str
    start: float
    end: float
    summed_confidence: float = 0.0
    windows: int = 0


class Timeline:
    """The events in a recording. Iterating gives each as soon as it has ended. Those of several tags may overlap.

    >>> next(iter(Timeline(model, Path("night.wav"))))
    {'path': 'night.wav', 'start': 3.2, 'end': 4.1, 'unit': 'seconds', 'label': 'owl', 'confidence': 0.97}
    """

    def __init__(self, model: CardedModel, file: Path, name: str | None = None) -> None:
        check_timeline(model.card.data)
        self._model = model
        self._file = file
        self._name = name or str(file)
        with named_failure(file):
            self.recording = open_recording(file, model.card.data)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        open_events: dict[str, _Event] = {}
        for span, confidences in self._answers():
            for label in list(open_events):
                if label not in confidences or open_events[label].end != span.start:
                    yield self._item(open_events.pop(label))
            for label, confidence in confidences.items():
                event = open_events.setdefault(label, _Event(label, span.start, span.end))
                event.end = span.end
                event.windows += 1
                event.summed_confidence += confidence
        yield from map(self._item, open_events.values())

    def _answers(self) -> Iterator[tuple[Span, dict[str, float]]]:
        """Each span with the probability of its class, or of each of its tags, chosen as for a single sample."""
        with named_failure(self._file):
            while spans := list(islice(self.recording.spans, self._model.batch_size)):
                outputs = self._model.outputs(np.stack([span.window for span in spans]))
                for span, output in zip(spans, outputs, strict=True):
                    answer = self._model.card.answer(self._name, output.tolist())
                    chosen = answer.get("labels", [answer["label"]])
                    yield span, {label: answer["probabilities"][label] for label in chosen}

    def _item(self, event: _Event) -> dict[str, Any]:
        return {
            "path": self._name,
            "start": round(event.start, 4),
            "end": round(event.end, 4),
            "unit": self.recording.unit,
            "label": event.label,
            "confidence": event.summed_confidence / event.windows,
        }

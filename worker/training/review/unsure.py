"""Picks the unlabelled samples that a model is least sure of, whose labels would teach it most."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from cnntune.dataset.decoders.samples import Sample
from cnntune.spec.tasks.multilabel import DEFAULT_THRESHOLD
from cnntune.worker.training.export.carded import CardedModel

Answer = dict[str, Any]

_NOISE = 0.05
"""Of a sample's own standard deviation."""


def least_sure(model: CardedModel, samples: Iterable[Sample], count: int) -> list[Answer]:
    """Items of `cnntune predict --json`, the least sure first. Each has its `doubt`."""
    return heapq.nlargest(count, _with_doubts(model, iter(samples)), key=lambda answer: answer["doubt"])


def _with_doubts(model: CardedModel, samples: Iterator[Sample]) -> Iterator[Answer]:
    while batch := list(islice(samples, model.batch_size)):
        answers = model.answers(batch)
        doubts = map(_nearness_to_a_tie, answers) if model.card.data.classes else _instability(model, batch, answers)
        yield from (answer | {"doubt": float(doubt)} for answer, doubt in zip(answers, doubts, strict=True))


def _nearness_to_a_tie(answer: Answer) -> float:
    """1 where the two likeliest classes tie, or a probability lies at its threshold."""
    chances, thresholds = answer["probabilities"], answer.get("thresholds", {})
    if thresholds or "labels" in answer:
        decided = chances if "labels" in answer else thresholds
        return float(1 - min(abs(chances[name] - thresholds.get(name, DEFAULT_THRESHOLD)) for name in decided))
    first, second = heapq.nlargest(2, chances.values())
    return float(1 - (first - second))


def _instability(model: CardedModel, batch: list[Sample], answers: list[Answer]) -> Iterator[float]:
    """A number comes with no confidence. How far slight noise moves it, in the target's deviations, stands in."""

    def with_noise(sample: Sample) -> Sample:
        noise = np.random.default_rng(0).normal(0, _NOISE * sample.inputs.std(), sample.inputs.shape)
        return sample._replace(inputs=sample.inputs + noise.astype(np.float32))

    spreads = np.array(model.card.data.target_spread or 1.0).clip(1e-12)
    for answer, shaken in zip(answers, model.answers(list(map(with_noise, batch))), strict=True):
        yield float((np.abs(np.subtract(answer["values"], shaken["values"])) / spreads).max())

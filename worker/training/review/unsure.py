"""Picks the unlabelled samples that a model is least sure of, whose labels would teach it most."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from cnntune.dataset.decoders.samples import Sample
from cnntune.spec.tasks.base import TaskRules
from cnntune.spec.tasks.multilabel import DEFAULT_THRESHOLD
from cnntune.worker.training.export.carded import CardedModel

Answer = dict[str, Any]

_NOISE = 0.05
"""The noise that a regression is shaken with, as a share of the sample's own standard deviation."""


def least_sure(model: CardedModel, samples: Iterable[Sample], count: int) -> list[Answer]:
    """Items of `cnntune predict --json`, the least sure first. Each has its `doubt`."""
    return heapq.nlargest(count, _with_doubts(model, iter(samples)), key=lambda answer: answer["doubt"])


def _with_doubts(model: CardedModel, samples: Iterator[Sample]) -> Iterator[Answer]:
    rules = model.card.data.rules
    while batch := list(islice(samples, model.batch_size)):
        answers = model.answers(batch)
        doubts: Iterable[float]
        if rules.has_classes:
            doubts = [_nearness_to_a_tie(answer, rules) for answer in answers]
        else:
            doubts = _instability(model, batch, answers)
        yield from (answer | {"doubt": float(doubt)} for answer, doubt in zip(answers, doubts, strict=True))


def _nearness_to_a_tie(answer: Answer, rules: TaskRules) -> float:
    """1 where the two likeliest classes tie, or a probability lies at its threshold."""
    probabilities = answer["probabilities"]
    thresholds = answer.get("thresholds", {})
    if rules.is_independent:
        thresholds = {name: thresholds.get(name, DEFAULT_THRESHOLD) for name in probabilities}
    if thresholds:
        return float(1 - min(abs(probabilities[name] - threshold) for name, threshold in thresholds.items()))
    first, second = heapq.nlargest(2, probabilities.values())
    return float(1 - (first - second))


def _instability(model: CardedModel, batch: list[Sample], answers: list[Answer]) -> Iterator[float]:
    """How far slight noise moves each answer, in the target's deviations. A regression has no confidence to go by."""

    def with_noise(sample: Sample) -> Sample:
        noise = np.random.default_rng(0).normal(0, _NOISE * sample.inputs.std(), sample.inputs.shape)
        return sample._replace(inputs=sample.inputs + noise.astype(np.float32))

    spreads = np.array(model.card.data.target_spread or 1.0).clip(1e-12)
    for answer, shaken in zip(answers, model.answers(list(map(with_noise, batch))), strict=True):
        yield float((np.abs(np.subtract(answer["values"], shaken["values"])) / spreads).max())

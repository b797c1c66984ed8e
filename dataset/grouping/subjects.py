"""Tells which clue, if any, gives the subjects: the patients, speakers or videos that several samples come from.

A clue that is called a subject is believed. Any other has to behave like one: samples that share its value look
alike, or always share their label.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cnntune.dataset.context import Array, Clue
from cnntune.dataset.files.names import PEOPLE_WORDS
from cnntune.dataset.grouping import clues
from cnntune.dataset.grouping.sketches import likeness_vectors
from cnntune.dataset.grouping.units import can_split, merge, units_of
from cnntune.dataset.packed.layout import TRAIN

_QUERIES = 200
"""How many samples have their nearest neighbour looked up."""
_ALIKE = 0.25
"""How often a neighbour must share the value: 0 is chance, and 1 is always."""
_ALIKE_FOR_WORDS = 0.6
"""Words within a class are more often kinds, such as breeds, than subjects. They need more evidence."""
_SIGNIFICANCE = 4
"""In standard deviations of chance."""
_PURE = 0.95
_NEXT_FILES = 2
"""Files whose numbers differ by at most this follow each other."""
_RUNS, _SHORTEST_RUN = 10, 4
"""How many runs a class is cut into: enough for the default shares."""


class Subjects(NamedTuple):
    clue: Clue
    units: Array


@dataclass
class SampleFacts:
    """What is known of the packed samples. Each array has a row for each."""

    strata: Array
    classes: Array
    """All zero unless the task is classification."""
    sides: Array
    files: Array
    """Units of samples that were cut from one file."""
    duplicates: Array
    """The same, with exact copies joined."""
    paths: list[str]
    """Empty unless the samples are files."""
    sketches: Callable[[], Array]

    @cached_property
    def _vectors(self) -> Array:
        return likeness_vectors(self.sketches())

    def neighbours(self, queries: Array, among: Array, apart: Array) -> list[tuple[int, int, Array]]:
        """Each query, its likest sample, and all that it chose from: `among`, in its stratum but not its unit."""
        found = []
        for stratum in np.unique(self.strata[queries]):
            members = among[self.strata[among] == stratum]
            own = queries[self.strata[queries] == stratum]
            for query, likeness in zip(own, self._vectors[own] @ self._vectors[members].T, strict=True):
                is_other = apart[members] != apart[query]
                # With nothing to compare, the first sample would win, and it often shares the query's folder.
                if is_other.any() and np.ptp(likeness[is_other]) > 1e-4:
                    others = members[is_other]
                    found.append((int(query), int(others[likeness[is_other].argmax()]), others))
        return found

    def likeness_to_next(self, rows: Array) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self._vectors[rows[:-1]], self._vectors[rows[1:]]))


def find_subjects(given: list[Clue], samples: SampleFacts) -> Subjects | None:
    """`given` are the clues from columns and arrays. The subjects may be too few to split by."""
    every = [*given, *clues.named_in_paths(samples.paths)]
    named = [Subjects(clue, units_of(clues.numbers_of(clue.values))) for clue in every if clue.noun]
    named = [subjects for subjects in named if _could_be_subjects(subjects, samples)]
    # A patient has several scans, so people come first, and then whatever has the largest groups.
    named.sort(key=lambda subjects: (subjects.clue.noun not in PEOPLE_WORDS, len(np.unique(subjects.units))))
    if usable := next((subjects for subjects in named if can_split(subjects.units, samples.classes)), None):
        return usable
    unnamed = [clue for clue in given if not clue.noun]
    if samples.paths:
        unnamed += clues.parts_of_paths(samples.paths, samples.classes, samples.sides)
    found = _by_behaviour(unnamed, samples)
    if found and can_split(found.units, samples.classes):
        return found
    return _runs(samples) or next(iter(named), found)


def spans_sides(subjects: Subjects, samples: SampleFacts) -> bool:
    """Whether one value on two sides is one subject. Numbering often starts again in each side's folder."""
    if subjects.clue.is_stated:
        return True
    training = np.flatnonzero(samples.sides == TRAIN)
    held_out = np.flatnonzero((samples.sides != TRAIN) & np.isin(subjects.units, subjects.units[training]))
    return _agreement(subjects.units, samples.neighbours(_some(held_out), training, samples.duplicates)) >= _ALIKE


def _could_be_subjects(subjects: Subjects, samples: SampleFacts) -> bool:
    count = len(np.unique(subjects.units))
    fewest = 2 if subjects.clue.noun in PEOPLE_WORDS else clues.FEWEST_UNNAMED
    # Where the task is to tell people apart, they are the classes.
    is_label = samples.classes.any() and (subjects.units == subjects.units[units_of(samples.classes)]).all()
    return fewest <= count < len(subjects.units) and not is_label


def _by_behaviour(unnamed: list[Clue], samples: SampleFacts) -> Subjects | None:
    """From small groups to large. A larger one counts only if it explains likeness that the smaller ones do not."""
    options = []
    for clue in unnamed:
        numbers = clues.numbers_of(clue.values)
        if numbers.max() + 1 >= clues.FEWEST_UNNAMED and clues.repeats(numbers):
            options.append(Subjects(clue, units_of(numbers)))
    everyone = np.arange(len(samples.strata))
    best, neighbours, best_looks_alike = None, None, False
    for option in sorted(options, key=lambda option: -len(np.unique(option.units))):
        apart = merge(samples.duplicates, best.units) if best else samples.duplicates
        neighbours = neighbours or samples.neighbours(_some(everyone), everyone, apart)
        is_nested = _share_labels(option.units, samples.strata)
        is_numbered = any(letter.isdigit() for letter in max(option.clue.values))
        needed = _ALIKE_FOR_WORDS if is_nested and not is_numbered else _ALIKE
        looks_alike = _agreement(option.units, neighbours) >= needed
        if not looks_alike and not (is_nested and is_numbered):
            continue
        units = merge(best.units, option.units) if best else option.units
        # Two clues that cross each other cannot both be kept. Likeness is the better evidence.
        if looks_alike and not best_looks_alike and not can_split(units, samples.classes):
            units = option.units
        if can_split(units, samples.classes) or (best is None and not is_nested):
            best, neighbours = Subjects(option.clue, units), None
            best_looks_alike |= looks_alike
    return best


def _share_labels(units: Array, strata: Array) -> bool:
    """Whether a sample nearly always has the label of its group's first, which chance would not give."""
    later = np.flatnonzero(units != np.arange(len(units)))
    chances = (np.bincount(strata) / len(strata))[strata[units[later]]]
    return _beyond_chance(strata[later] == strata[units[later]], chances) >= _PURE


def _agreement(units: Array, neighbours: list[tuple[int, int, Array]]) -> float:
    hits = np.array([units[nearest] == units[query] for query, nearest, _ in neighbours])
    chances = np.array(
        [np.count_nonzero(units[others] == units[query]) / len(others) for query, _, others in neighbours]
    )
    return _beyond_chance(hits, chances)


def _beyond_chance(hits: Array, chances: Array) -> float:
    """Cohen's kappa, or 0 where the hits could be luck."""
    excess = hits.sum() - chances.sum()
    if excess <= _SIGNIFICANCE * np.sqrt((chances * (1 - chances)).sum() + 1):
        return 0.0
    return float(excess / (len(hits) - chances.sum()))


def _runs(samples: SampleFacts) -> Subjects | None:
    """Where files that follow each other look alike, as in a burst or a video, long runs of them are the groups."""
    if not samples.paths:
        return None
    everyone = np.arange(len(samples.strata))
    neighbours = samples.neighbours(_some(everyone), everyone, samples.duplicates)
    hits = np.array([_follow(samples.paths[query], samples.paths[nearest]) for query, nearest, _ in neighbours])
    chances = np.array([min(1, 2 * _NEXT_FILES / len(others)) for *_, others in neighbours])
    if _beyond_chance(hits, chances) < _ALIKE:
        return None
    counters = [clues.counter(path) for path in samples.paths]
    order = np.array(
        sorted(everyone.tolist(), key=lambda row: (samples.sides[row], samples.classes[row], counters[row]))
    )
    kinds = samples.classes[order] * 3 + samples.sides[order]
    names = [""] * len(order)
    for rows in np.split(order, np.flatnonzero(np.diff(kinds)) + 1):
        for run in np.split(rows, _weakest_links(samples.likeness_to_next(rows))):
            for row in run:
                names[row] = f"run from {samples.paths[run[0]]}"
    runs = Subjects(Clue("files that follow each other and look alike", names, "run"), units_of(np.array(names)))
    return runs if can_split(runs.units, samples.classes) else None


def _follow(one: str, other: str) -> bool:
    (name, number), (other_name, other_number) = clues.counter(one), clues.counter(other)
    return name == other_name and abs(number - other_number) <= _NEXT_FILES


def _weakest_links(likeness: Array) -> list[int]:
    """Where to cut a row of files into runs of about equal length."""
    runs = min(_RUNS, (len(likeness) + 1) // _SHORTEST_RUN)
    bounds = ((np.arange(runs) + 0.5) * len(likeness) / max(runs, 1)).astype(int)
    return [start + int(likeness[start:end].argmin()) + 1 for start, end in pairwise(bounds)]


def _some(rows: Array) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(len(rows), _QUERIES)).astype(np.intp)])

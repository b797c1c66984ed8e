"""Tells which clue, if any, gives the subjects: the patients, speakers or videos that several samples come from.

A clue that the data calls a subject is believed. Any other has to behave like one: samples that share its value look
alike, or always share their label. Both tests count hits, such as "the nearest neighbour has the same value":

n, h   the number of tries, and of hits
p_i    the probability that try i is a hit by chance
kappa  (h - sum p) / (n - sum p), Cohen's kappa: 0 is chance, and 1 is a hit every time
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
from cnntune.dataset.grouping.sketches import likeness_vectors, spaced_rows
from cnntune.dataset.grouping.units import can_split, merge, units_of
from cnntune.dataset.packed.layout import SIDE_NAMES, TRAIN

_QUERIES = 200
"""How many samples have their nearest neighbour looked up. More would show weaker subjects, and take longer."""
_ALIKE = 0.25
"""The kappa from which a clue's samples count as looking alike."""
_ALIKE_FOR_WORDS = 0.6
"""Words within a class are more often kinds, such as breeds, than subjects. They need a higher kappa."""
_SAME_LABEL = 0.95
"""The kappa from which a clue's samples count as sharing their label."""
_SIGNIFICANCE = 4
"""By how many standard deviations the hits must exceed chance."""
_LEAST_CONTRAST = 1e-4
"""Where a sample's likeness to all others differs by less, it has no nearest neighbour."""
_NEXT_FILES = 2
"""Files whose numbers differ by at most this follow each other."""
_RUNS = 10
"""How many runs of files a class is cut into: enough for the default shares."""
_SHORTEST_RUN = 4
"""A small class is cut into fewer runs, so that they average at least this many files."""


class Subjects(NamedTuple):
    """A division of the samples into subjects, and the clue that gave it."""

    clue: Clue
    units: Array


class Neighbour(NamedTuple):
    """The sample that looks most like a `query`, out of the `candidates`."""

    query: int
    nearest: int
    members: Array
    """The samples of the query's stratum. Queries share this array, where candidates of their own would fill memory."""
    units: Array

    @property
    def candidates(self) -> Array:
        return np.asarray(self.members[self.units[self.members] != self.units[self.query]])


@dataclass
class SampleFacts:
    """What is known of the packed samples. Each array has a row for each sample."""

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
    """Computes the sketches when they are first needed."""

    @cached_property
    def _vectors(self) -> Array:
        return likeness_vectors(self.sketches())

    def neighbours(self, queries: Array, among: Array, units: Array) -> list[Neighbour]:
        """Each query's nearest neighbour `among` these rows, in the query's stratum but outside its unit."""
        found = []
        for stratum in np.unique(self.strata[queries]):
            members = among[self.strata[among] == stratum]
            own_queries = queries[self.strata[queries] == stratum]
            likenesses = self._vectors[own_queries] @ self._vectors[members].T
            member_units = units[members]
            for query, likeness in zip(own_queries, likenesses, strict=True):
                is_candidate = member_units != units[query]
                # In a tie the first sample would win, and that often shares the query's folder.
                if is_candidate.any() and np.ptp(likeness[is_candidate]) > _LEAST_CONTRAST:
                    nearest = members[is_candidate][likeness[is_candidate].argmax()]
                    found.append(Neighbour(int(query), int(nearest), members, units))
        return found

    def likeness_to_next(self, rows: Array) -> Array:
        """The likeness of each of `rows` but the last to the one after it."""
        return np.asarray(np.einsum("ij,ij->i", self._vectors[rows[:-1]], self._vectors[rows[1:]]))


def find_subjects(given: list[Clue], samples: SampleFacts) -> Subjects | None:
    """The subjects by the best evidence. `given` are the clues from columns and arrays.

    If no clue allows a split, the result may be subjects that are too few to split by.
    """
    all_clues = [*given, *clues.named_in_paths(samples.paths)]
    named = [Subjects(clue, units_of(clues.numbers_of(clue.values))) for clue in all_clues if clue.noun]
    named = [subjects for subjects in named if _could_be_subjects(subjects, samples)]
    # A patient has several scans, so people come first, and then whatever has the largest groups.
    named.sort(key=lambda subjects: (subjects.clue.noun not in PEOPLE_WORDS, len(np.unique(subjects.units))))
    for subjects in named:
        if can_split(subjects.units, samples.classes):
            return subjects

    unnamed = [clue for clue in given if not clue.noun]
    if samples.paths:
        unnamed += clues.parts_of_paths(samples.paths, samples.classes, samples.sides)
    found = _by_behaviour(unnamed, samples)
    if found and can_split(found.units, samples.classes):
        return found
    if runs := _runs(samples):
        return runs
    if named:
        return named[0]
    return found


def spans_sides(subjects: Subjects, samples: SampleFacts) -> bool:
    """Whether one value on two sides is one subject. Numbering often starts again in each side's folder."""
    if subjects.clue.is_stated:
        return True
    training = np.flatnonzero(samples.sides == TRAIN)
    held_out = np.flatnonzero((samples.sides != TRAIN) & np.isin(subjects.units, subjects.units[training]))
    neighbours = samples.neighbours(_queries(held_out), training, samples.duplicates)
    return _agreement(subjects.units, neighbours) >= _ALIKE


def _could_be_subjects(subjects: Subjects, samples: SampleFacts) -> bool:
    count = len(np.unique(subjects.units))
    fewest = clues.FEWEST_UNNAMED
    if subjects.clue.noun in PEOPLE_WORDS:
        fewest = 2
    # Where the task is to tell people apart, they are the classes.
    first_of_class = units_of(samples.classes)
    is_label = samples.classes.any() and (subjects.units == subjects.units[first_of_class]).all()
    return fewest <= count < len(subjects.units) and not is_label


def _by_behaviour(unnamed: list[Clue], samples: SampleFacts) -> Subjects | None:
    """The subjects that clues without a name give, if any of those clues behaves like a subject.

    The clues are tried from small groups to large. Larger groups are merged in only if they explain likeness that the
    smaller ones do not.
    """
    everyone = np.arange(len(samples.strata))
    best: Subjects | None = None
    best_looks_alike = False
    neighbours: list[Neighbour] = []
    for candidate in _candidates(unnamed):
        if not neighbours:
            explained = samples.duplicates
            if best:
                explained = merge(samples.duplicates, best.units)
            neighbours = samples.neighbours(_queries(everyone), everyone, explained)
        shares_labels = _share_labels(candidate.units, samples.strata)
        is_numbered = any(letter.isdigit() for letter in max(candidate.clue.values))
        needed = _ALIKE
        if shares_labels and not is_numbered:
            needed = _ALIKE_FOR_WORDS
        looks_alike = _agreement(candidate.units, neighbours) >= needed
        if not looks_alike and not (shares_labels and is_numbered):
            continue

        units = candidate.units
        if best:
            units = merge(best.units, candidate.units)
        # Two clues that cross each other cannot both be kept. Likeness is better evidence than shared labels.
        if looks_alike and not best_looks_alike and not can_split(units, samples.classes):
            units = candidate.units
        if can_split(units, samples.classes) or (best is None and not shares_labels):
            best = Subjects(candidate.clue, units)
            best_looks_alike |= looks_alike
            neighbours = []  # The next clue is tested on neighbours outside these units.
    return best


def _candidates(unnamed: list[Clue]) -> list[Subjects]:
    """The clues that have enough values, and values that repeat. Those with the most groups come first."""
    candidates = []
    for clue in unnamed:
        numbers = clues.numbers_of(clue.values)
        if numbers.max() + 1 >= clues.FEWEST_UNNAMED and clues.repeats(numbers):
            candidates.append(Subjects(clue, units_of(numbers)))
    return sorted(candidates, key=lambda candidate: -len(np.unique(candidate.units)))


def _share_labels(units: Array, strata: Array) -> bool:
    """Whether a sample nearly always has the label of its unit's first sample, beyond what chance would give."""
    later = np.flatnonzero(units != np.arange(len(units)))
    strata_of_firsts = strata[units[later]]
    stratum_shares = np.bincount(strata) / len(strata)
    return _kappa(strata[later] == strata_of_firsts, stratum_shares[strata_of_firsts]) >= _SAME_LABEL


def _agreement(units: Array, neighbours: list[Neighbour]) -> float:
    """The kappa of a sample's nearest neighbour being in its unit."""
    hits = []
    chances = []
    for each in neighbours:
        candidates = each.candidates
        hits.append(units[each.nearest] == units[each.query])
        chances.append(np.count_nonzero(units[candidates] == units[each.query]) / len(candidates))
    return _kappa(np.array(hits), np.array(chances))


def _kappa(hits: Array, chances: Array) -> float:
    """Cohen's kappa, or 0 where the hits could be luck."""
    excess = hits.sum() - chances.sum()
    # The added 1 keeps a few unlikely hits from counting as significant.
    deviation = np.sqrt((chances * (1 - chances)).sum() + 1)
    if excess <= _SIGNIFICANCE * deviation:
        return 0.0
    return float(excess / (len(hits) - chances.sum()))


def _runs(samples: SampleFacts) -> Subjects | None:
    """Where files that follow each other look alike, as in a burst or a video, long runs of them are the groups."""
    if not samples.paths:
        return None
    everyone = np.arange(len(samples.strata))
    neighbours = samples.neighbours(_queries(everyone), everyone, samples.duplicates)
    hits = np.array([_follow(samples.paths[each.query], samples.paths[each.nearest]) for each in neighbours])
    chances = np.array([min(1, 2 * _NEXT_FILES / len(each.candidates)) for each in neighbours])
    if _kappa(hits, chances) < _ALIKE:
        return None

    counters = [clues.counter(path) for path in samples.paths]
    order = np.array(
        sorted(everyone.tolist(), key=lambda row: (samples.sides[row], samples.classes[row], counters[row]))
    )
    class_and_side = samples.classes[order] * len(SIDE_NAMES) + samples.sides[order]
    names = [""] * len(order)
    for rows in np.split(order, np.flatnonzero(np.diff(class_and_side)) + 1):
        for run in np.split(rows, _weakest_links(samples.likeness_to_next(rows))):
            for row in run:
                names[row] = f"run from {samples.paths[run[0]]}"
    runs = Subjects(Clue("files that follow each other and look alike", names, "run"), units_of(np.array(names)))
    if not can_split(runs.units, samples.classes):
        return None
    return runs


def _follow(one: str, other: str) -> bool:
    """Whether two paths differ only by a small step in their last number."""
    name, number = clues.counter(one)
    other_name, other_number = clues.counter(other)
    return name == other_name and abs(number - other_number) <= _NEXT_FILES


def _weakest_links(likeness: Array) -> list[int]:
    """Where to cut a row of files into runs of about equal length, given each file's `likeness` to the next.

    Each cut lies at the least likeness between the middles of two runs.
    """
    runs = min(_RUNS, (len(likeness) + 1) // _SHORTEST_RUN)
    middles = ((np.arange(runs) + 0.5) * len(likeness) / max(runs, 1)).astype(int)
    return [start + int(likeness[start:end].argmin()) + 1 for start, end in pairwise(middles)]


def _queries(rows: Array) -> Array:
    return np.asarray(rows[spaced_rows(len(rows), _QUERIES)])

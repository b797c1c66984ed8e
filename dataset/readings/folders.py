"""Labels files by the folders that they lie in."""

import re
from collections import Counter, defaultdict

from cnntune.dataset.files.names import CONTAINER_WORDS, PEOPLE_WORDS, SOURCE_WORDS, words
from cnntune.dataset.packed.layout import TRAIN
from cnntune.dataset.readings.places import Places
from cnntune.dataset.readings.reading import Certainty, Entry, Reading

_STYLES = re.compile("photo|picture", re.IGNORECASE)
"""Beside drawings, these are a class."""

_STRAYS = 0.2
"""A few files in a folder inside their class's make no second level of classes."""

Trails = dict[str, tuple[str, ...]]
"""The trail of each file."""


def folder_readings(paths: list[str], places: Places) -> list[Reading]:
    """By the outermost folders that can be classes and, where there are more folders inside, by the innermost."""
    written = {path: place.trail for path in paths if (place := places.of(path)).trail and not place.aside}
    if sum(places.of(path).side is not None for path in written) * 2 > len(written) and places.has_training_side:
        written = {path: trail for path, trail in written.items() if places.of(path).side is not None}
    trails = _without_containers(written)
    if not trails:
        return [_reading(written, 0, places, Certainty.HINT)] if written else []
    below = defaultdict(set)
    for trail in set(trails.values()):
        below[trail[0]].add(trail[-1])
    outer = _reading(trails, 0, places, Certainty.HINT if _are_subjects(set(below)) else Certainty.FOLDERS)
    if all(len(inner) == 1 for inner in below.values()):
        return [outer]
    names = Counter(name for inner in below.values() for name in inner)
    # Where both levels could be the classes, they get equal evidence, and so the user is asked.
    is_mostly_flat = sum(len(trail) > 1 for trail in trails.values()) < _STRAYS * len(trails)
    is_numbered = sum(bool(re.search("[0-9]", name)) for name in names.keys() - below.keys()) * 2 > len(names)
    # The same few folders inside every patient's are the classes; the same patients inside every class are not.
    are_few = sum(names.values()) > 1.5 * len(names) and _are_ids(set(below), len(names))
    could_be_classes = (are_few or not is_numbered) and not is_mostly_flat and not _are_containers(set(names))
    return [outer, _reading(trails, -1, places, outer.evidence if could_be_classes else Certainty.HINT)]


def _reading(trails: Trails, level: int, places: Places, evidence: Certainty) -> Reading:
    labels = {trail: (trail[level],) for trail in set(trails.values())}
    entries = [Entry(path, labels[trail], places.of(path).side, fold=_fold(path)) for path, trail in trails.items()]
    classes: dict[int, set[tuple[str, ...]]] = defaultdict(set)
    for entry in entries:
        classes[entry.side or TRAIN].add(entry.labels)
    # A held-out side with one folder of a name of its own, such as test/unknown, is not labelled.
    unlabelled = {side for side, own in classes.items() if len(own) == 1 and not own & classes.get(TRAIN, own)}
    return Reading(
        "the innermost folders" if level else "the class folders",
        {"labels_from": "innermost_folders" if level else "folders"},
        evidence,
        [entry for entry in entries if entry.side not in unlabelled],
        are_names=True,
        split_origin=places.split_origin,
        group_origin="the fold folders",
    )


def _fold(path: str) -> str:
    found = re.search(r"(?:^|/)fold[ _-]?([0-9]+)/", path, re.IGNORECASE)
    return found[1] if found else ""


def _without_containers(trails: Trails) -> Trails:
    """Goes down through folders such as images, part_1 and part_2, which hold the samples and do not sort them."""
    while trails:
        counts = Counter(trail[0] for trail in trails.values())
        main, most = counts.most_common(1)[0]
        is_nested = any(len(trail) > 1 for trail in trails.values() if trail[0] == main)
        if _are_containers(set(counts)) or (len(counts) == 1 and is_nested):
            trails = {path: trail[1:] for path, trail in trails.items() if trail[1:]}
        elif most > 0.9 * len(trails) and _are_containers({main}) and (is_nested or not _STYLES.match(main)):
            trails = {path: trail for path, trail in trails.items() if trail[0] == main}
        else:
            break
    return trails


def _are_containers(names: set[str]) -> bool:
    meanings = {frozenset(re.findall(r"[^\W\d_]+", " ".join(words(name)))) for name in names}
    if len(meanings) == 1 and len(names) > 1:
        # HAM10000_images_part_1 and its like, but not class_1, nor img_1 with the pictures of one class.
        (meaning,) = meanings
        return bool(meaning & {"part", "fold", "batch", "shard", "chunk", "images", "imgs", "audio"})
    return all(meaning and meaning <= CONTAINER_WORDS - {"x", "y"} for meaning in meanings)


def _are_subjects(names: set[str]) -> bool:
    """As Actor_01 and Actor_02 are."""
    subject_words = PEOPLE_WORDS | SOURCE_WORDS - {"group"}
    return all(subject_words & set(re.findall("[a-z]+", name.lower())) and re.search("[0-9]", name) for name in names)


def _are_ids(names: set[str], others: int) -> bool:
    return len(names) > others and all(re.search(r"[0-9]{3}|^[a-zA-Z]*[-_ ]?[0-9]+$", name) for name in names)

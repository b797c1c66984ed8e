"""Labels files by the folders that they lie in."""

import re
from collections import Counter, defaultdict

from cnntune.dataset.files.names import CONTAINER_WORDS, PEOPLE_WORDS, SOURCE_WORDS, words
from cnntune.dataset.packed.layout import TRAIN
from cnntune.dataset.readings.places import Places
from cnntune.dataset.readings.reading import Certainty, Entry, Reading

_STYLES = re.compile("photo|picture", re.IGNORECASE)
"""Folder names that usually just hold the samples, but are a class beside `drawings`."""
_FOLD = re.compile(r"(?:^|/)fold[ _-]?([0-9]+)/", re.IGNORECASE)

# The shares below are judgements, between asking the user needlessly and taking the wrong folders for classes.
_STRAYS = 0.2
"""If a smaller share of the files lies in folders inside their class's, those are no second level of classes."""
_RECURRING = 1.5
"""Inner folders recur if each lies, on average, in more outer folders than this."""
_MAIN_SHARE = 0.9
"""If a folder such as `images` holds a larger share of the files, the folders beside it are not classes."""
_OUTERMOST, _INNERMOST = 0, -1

Trails = dict[str, tuple[str, ...]]
"""For each file, the folders above it that could name its class, outermost first."""


def folder_readings(paths: list[str], places: Places) -> list[Reading]:
    """Labels files by the outermost folders that can be classes and, if those hold more folders, by the innermost."""
    written = {path: place.trail for path in paths if (place := places.of(path)).trail and not place.aside}
    on_sides = {path: trail for path, trail in written.items() if places.of(path).side is not None}
    if len(on_sides) * 2 > len(written) and places.has_training_side:
        written = on_sides
    if not written:
        return []
    trails = _without_containers(written)
    if not trails:
        return [_reading(written, _OUTERMOST, places, Certainty.HINT)]
    below = defaultdict(set)
    for trail in set(trails.values()):
        below[trail[0]].add(trail[-1])
    certainty = Certainty.HINT if _are_subjects(set(below)) else Certainty.FOLDERS
    outer = _reading(trails, _OUTERMOST, places, certainty)
    if all(len(inner) == 1 for inner in below.values()):
        return [outer]
    # Where both levels could be the classes, they are equally certain, and so the user is asked.
    if not _inner_could_be_classes(trails, below):
        certainty = Certainty.HINT
    return [outer, _reading(trails, _INNERMOST, places, certainty)]


def _inner_could_be_classes(trails: Trails, below: dict[str, set[str]]) -> bool:
    """`below` has the names of the innermost folders inside each outermost one."""
    names = Counter(name for inner in below.values() for name in inner)
    is_mostly_flat = sum(len(trail) > 1 for trail in trails.values()) < _STRAYS * len(trails)
    are_numbered = sum(bool(re.search("[0-9]", name)) for name in names.keys() - below.keys()) * 2 > len(names)
    # The same few folders inside every patient's are the classes; the same patients inside every class are not.
    recur_in_subjects = names.total() > _RECURRING * len(names) and _are_ids(set(below), len(names))
    return (recur_in_subjects or not are_numbered) and not is_mostly_flat and not _are_containers(set(names))


def _reading(trails: Trails, level: int, places: Places, certainty: Certainty) -> Reading:
    labels = {trail: (trail[level],) for trail in set(trails.values())}
    entries = [Entry(path, labels[trail], places.of(path).side, fold=_fold(path)) for path, trail in trails.items()]
    classes: dict[int, set[tuple[str, ...]]] = defaultdict(set)
    for entry in entries:
        classes[entry.side or TRAIN].add(entry.labels)
    # A held-out side with one folder of a name of its own, such as test/unknown, is not labelled.
    unlabelled = {side for side, own in classes.items() if len(own) == 1 and not own & classes.get(TRAIN, own)}
    if level == _INNERMOST:
        origin, labels_from = "the innermost folders", "innermost_folders"
    else:
        origin, labels_from = "the class folders", "folders"
    return Reading(
        origin,
        {"labels_from": labels_from},
        certainty,
        [entry for entry in entries if entry.side not in unlabelled],
        are_names=True,
        split_origin=places.split_origin,
        group_origin="the fold folders",
    )


def _fold(path: str) -> str:
    found = _FOLD.search(path)
    return found[1] if found else ""


def _without_containers(trails: Trails) -> Trails:
    """Goes down through folders such as images, part_1 and part_2, which hold the samples and do not sort them."""
    while trails:
        counts = Counter(trail[0] for trail in trails.values())
        main, most = counts.most_common(1)[0]
        is_nested = any(len(trail) > 1 for trail in trails.values() if trail[0] == main)
        if _are_containers(set(counts)) or (len(counts) == 1 and is_nested):
            trails = {path: trail[1:] for path, trail in trails.items() if trail[1:]}
        elif most > _MAIN_SHARE * len(trails) and _are_containers({main}) and (is_nested or not _STYLES.match(main)):
            trails = {path: trail for path, trail in trails.items() if trail[0] == main}
        else:
            break
    return trails


def _are_containers(names: set[str]) -> bool:
    """Whether the folders' names say only that they hold samples."""
    meanings = {frozenset(re.findall(r"[^\W\d_]+", " ".join(words(name)))) for name in names}
    if len(meanings) == 1 and len(names) > 1:
        # HAM10000_images_part_1 and its like, but not class_1, nor img_1 with the pictures of one class.
        (meaning,) = meanings
        return bool(meaning & {"part", "fold", "batch", "shard", "chunk", "images", "imgs", "audio"})
    return all(meaning and meaning <= CONTAINER_WORDS - {"x", "y"} for meaning in meanings)


def _are_subjects(names: set[str]) -> bool:
    """Whether the folders are numbered subjects, such as Actor_01 and Actor_02."""
    subject_words = PEOPLE_WORDS | SOURCE_WORDS - {"group"}
    return all(subject_words & set(re.findall("[a-z]+", name.lower())) and re.search("[0-9]", name) for name in names)


def _are_ids(names: set[str], inner_count: int) -> bool:
    """Whether the folders are numbered, and outnumber those inside them."""
    return len(names) > inner_count and all(re.search(r"[0-9]{3}|^[a-zA-Z]*[-_ ]?[0-9]+$", name) for name in names)

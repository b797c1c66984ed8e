"""Tells what each folder on a file's path is: a side, a wrapper, or a possible class."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from cnntune.dataset.files.names import CONTAINER_WORDS, side_of, some, without_side, words
from cnntune.dataset.packed.layout import TEST, TRAIN

_PICTURES = {"image", "images", "img", "imgs", "jpegimages"}
_MASKS = {"mask", "masks", "annotations", "segmentations", "segmentation", "trimaps", "labels", "gt", "groundtruth"}
_UNLABELLED = re.compile(r"_background.*_|un(labell?ed|sorted)([ _-]\w+)?", re.IGNORECASE)

Folders = dict[str, "Folders"]
"""The folders inside one folder, each with those inside it."""


class Place(NamedTuple):
    """What the folders above a file say about it."""

    side: int | None = None
    trail: tuple[str, ...] = ()
    """The folders above the file that could name its class, outermost first."""
    aside: bool = False
    """Whether the file lies beside the sides' folders, or among masks or unlabelled files."""


class Places:
    """The place of each of some files.

    >>> Places(["pets/train/cat/1.jpg", "pets/test/2.jpg"]).of("pets/train/cat/1.jpg")
    Place(side=0, trail=('cat',), aside=False)
    """

    def __init__(self, paths: Collection[str]) -> None:
        root: Folders = {}
        for folder in {path.rpartition("/")[0] for path in paths} - {""}:
            node = root
            for name in folder.split("/"):
                node = node.setdefault(name, {})
        self._places: dict[str, Place] = {}
        self._side_folders: dict[str, int] = {}
        pending = [("", root, Place())]
        while pending:
            folder, children, place = pending.pop()
            self._places[folder] = place
            for name, inner in self._below(place, children).items():
                pending.append((f"{folder}/{name}".removeprefix("/"), children[name], inner))
        self.counts = Counter(self.of(path).side for path in paths)
        """The number of files on each side."""
        self.has_training_side = TRAIN in self._side_folders.values()

    def of(self, path: str) -> Place:
        return self._places.get(path.rpartition("/")[0]) or Place()

    def is_for_training(self, path: str) -> bool:
        place = self.of(path)
        if self.has_training_side:
            return place.side == TRAIN
        return not place.aside

    @property
    def split_origin(self) -> str:
        return f"the folders {some(sorted(self._side_folders, key=lambda name: (self._side_folders[name], name)))}"

    def _below(self, place: Place, children: Folders) -> dict[str, Place]:
        """The place of each folder inside the one at `place`."""
        # A lone folder that holds more folders only wraps the data.
        if len(children) == 1 and not place.trail and all(children.values()):
            return dict.fromkeys(children, place)
        masks = _masks(children)
        sides = _sides({name: children[name] for name in children.keys() - masks}, place)
        self._side_folders |= sides
        training_folders = sum(side == TRAIN for side in sides.values())
        found = {}
        for name in children:
            if name in sides:
                trail = place.trail
                # Folders such as train_cats and train_dogs name a side and a class at once.
                if training_folders > 1 and not children[name] and without_side(name):
                    trail += ("_".join(without_side(name)),)
                found[name] = Place(sides[name], trail, place.aside)
            else:
                is_unlabelled = _UNLABELLED.fullmatch(name) is not None
                aside = place.aside or name in masks or training_folders > 0 or is_unlabelled
                found[name] = Place(place.side, (*place.trail, name), aside)
        return found


def _masks(children: Folders) -> set[str]:
    """The folders such as `masks` that lie beside one such as `images`."""
    meanings = {name: set(without_side(name)) for name in children}
    if not any(meaning and meaning <= _PICTURES for meaning in meanings.values()):
        return set()
    return {name for name, meaning in meanings.items() if meaning and meaning <= _MASKS}


def _sides(children: Folders, place: Place) -> dict[str, int]:
    """The folders among `children` that are sides, each with its side.

    A name alone does not tell, since there are pictures of trains, and `valid` is a class beside `invalid`.
    """
    named = {name: side for name in children if (side := side_of(name)) is not None}
    if not named or place.side not in (None, TRAIN):
        return {}
    # Names that say nothing but their side, such as test or train_images_2.
    bare = {name for name in named if all(word in CONTAINER_WORDS or word.isdigit() for word in without_side(name))}
    # Names such as cats_test, beside cats_train.
    training = {tuple(without_side(name)) for name, side in named.items() if side == TRAIN}
    paired = {name for name, side in named.items() if side != TRAIN and tuple(without_side(name)) in training}
    nested = {name for name in named if children[name]}
    plain = {name: named[name] for name in bare | nested}
    likely = plain
    if paired or len(named) == len(children):
        likely = named
    if TRAIN in likely.values() and len(set(likely.values())) > 1:
        return likely
    if place.trail or place.side is not None:
        return {}
    if any(named[name] == TRAIN for name in nested) or len(plain) == len(children):
        return plain
    # What is left is a folder of held-out files beside the class folders themselves.
    if len(children.keys() - named.keys()) < 2:
        return {}
    held_out = {}
    for name in bare:
        is_surely_a_side = named[name] == TEST or children[name] or {"val", "validation"} & set(words(name))
        if named[name] != TRAIN and is_surely_a_side:
            held_out[name] = named[name]
    return held_out

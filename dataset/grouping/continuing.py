"""Divides data that an earlier search had most of: its samples stay where they were, so its test split stays unseen."""

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.grouping.arrangement import Arrangement
from cnntune.dataset.packed.handover import Handover, places_in
from cnntune.dataset.packed.layout import LEFT_OUT, TEST
from cnntune.dataset.packed.splits import Shares, drawn_sides
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetSpec


def earlier_places(earlier: Handover, digests: Array, sources: list[str]) -> Array:
    """Each sample's index in the earlier data, or -1.

    It is known by its content, so that it may have moved to another class's folder. Failing that, it is known by its
    name, so that it may have been saved again.
    """
    by_content = places_in(earlier.digests, digests)
    by_name = places_in(np.array(earlier.summary.paths), np.array(sources))
    # A name that now belongs to another sample, as in a table whose rows have moved, says nothing.
    by_name[np.isin(by_name, by_content)] = -1
    return np.where(by_content >= 0, by_content, by_name)


def continued_sides(earlier: Handover, places: Array, arrangement: Arrangement, strata: Array) -> Array:
    """A new sample goes where its copies or its subject are. Any other goes where a new search would put it."""
    if (places < 0).all():
        raise InputError(
            "None of these samples was in the earlier search. Give its data together with the new, or start afresh.",
            "search.continue_from",
        )
    section = DatasetSpec.model_validate(earlier.summary.spec["dataset"])
    shares = Shares(section.validation, section.test, section.seed, earlier.summary.data.rules.is_exclusive)
    units, is_grouped = arrangement.units, arrangement.groups is not None
    fresh = drawn_sides(strata, units, arrangement.sides, shares, is_grouped=is_grouped)
    before = np.where(places >= 0, earlier.sides[places], LEFT_OUT)
    is_old = before != LEFT_OUT
    lowest, highest = np.full(len(units), TEST + 1), np.full(len(units), LEFT_OUT)
    np.minimum.at(lowest, units[is_old], before[is_old])
    np.maximum.at(highest, units[is_old], before[is_old])
    # One that is like old samples on two sides would leak to either.
    beside_old = np.where(lowest == highest, highest, LEFT_OUT)[units]
    new = np.where(highest[units] == LEFT_OUT, fresh, beside_old)
    return np.where(is_old, before, new).astype(np.int8)

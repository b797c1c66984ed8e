"""Splits the data of a search that continues an earlier one.

The earlier samples keep their sides, so that the earlier test split stays unseen.
"""

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.grouping.arrangement import Arrangement
from cnntune.dataset.packed.handover import Handover, places_in
from cnntune.dataset.packed.layout import LEFT_OUT, TEST
from cnntune.dataset.packed.splits import SplitSettings, drawn_sides
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetSpec


def earlier_places(earlier: Handover, digests: Array, sources: list[str]) -> Array:
    """Each sample's index in the earlier data, or -1 for a new sample.

    A sample is recognised by its content, which survives a move to another class's folder. Failing that, it is
    recognised by its name, which survives saving the file again.
    """
    by_content = places_in(earlier.digests, digests)
    by_name = places_in(np.array(earlier.summary.paths), np.array(sources))
    # An earlier sample that was found by its content has given up its name, as when the rows of a table move.
    by_name[np.isin(by_name, by_content)] = -1
    return np.where(by_content >= 0, by_content, by_name)


def continued_sides(earlier: Handover, places: Array, arrangement: Arrangement, strata: Array) -> Array:
    """Each sample's side. `places` are those of `earlier_places`.

    An earlier sample keeps its side. A new one joins the earlier samples of its unit: its copies or its subject. If
    there are none, it goes where a new search would put it.
    """
    if (places < 0).all():
        raise InputError(
            "None of these samples was in the earlier search. Give its data together with the new, or start afresh.",
            "search.continue_from",
        )
    section = DatasetSpec.model_validate(earlier.summary.spec["dataset"])
    settings = SplitSettings(section.validation, section.test, section.seed, earlier.summary.data.rules.is_exclusive)
    units = arrangement.units
    drawn = drawn_sides(strata, units, arrangement.sides, settings, is_grouped=arrangement.groups is not None)
    old_sides = np.where(places >= 0, earlier.sides[places], LEFT_OUT)
    is_old = old_sides != LEFT_OUT

    # The lowest and the highest side among each unit's earlier samples.
    lowest = np.full(len(units), TEST + 1)
    highest = np.full(len(units), LEFT_OUT)
    np.minimum.at(lowest, units[is_old], old_sides[is_old])
    np.maximum.at(highest, units[is_old], old_sides[is_old])
    has_old = highest != LEFT_OUT
    # A new sample whose unit lies on two sides would leak on either, so it is left out.
    unit_sides = np.where(lowest == highest, highest, LEFT_OUT)
    new_sides = np.where(has_old[units], unit_sides[units], drawn)
    return np.where(is_old, old_sides, new_sides).astype(np.int8)

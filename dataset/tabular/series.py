"""Finds series of numbered columns, such as x1 to x128, whose cells are the steps of one signal."""

import re
from collections import defaultdict

from cnntune.dataset.files.names import natural_key

SHORTEST_SERIES = 8
"""Fewer numbered columns are more often channels, such as the sensors 1 to 6, than steps."""
_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?")


def find_series(columns: list[int], header: list[str]) -> list[list[int]]:
    """The longest families of `columns` whose headings differ only in their numbers, each in the order of its steps."""
    families = defaultdict(list)
    for column in columns:
        if _NUMBER.search(header[column]):
            pattern = _NUMBER.sub("0", header[column].casefold())
            families[pattern].append(column)
    for pattern, family in families.items():
        # A tool that sorts columns by name puts t10 before t2. Bare numbers, fractions and negatives keep their order.
        has_signs = any("." in header[column] or "-" in header[column] for column in family)
        if pattern != "0" and not has_signs:
            family.sort(key=lambda column: natural_key(header[column]))
    longest = max(map(len, families.values()), default=0)
    if longest < SHORTEST_SERIES:
        return []
    return [family for family in families.values() if len(family) == longest]

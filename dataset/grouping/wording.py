"""Tells the user what was grouped."""

from cnntune.spec.sections.dataset import TIME_BLOCKS, Grouping
from cnntune.spec.text.counting import counted


def describe(grouping: Grouping) -> str:
    """One or two sentences, or nothing where only the spec's own groups were used.

    >>> describe(Grouping(origin="the column speaker", noun="speaker", count=6, is_found=True))
    'Each of 6 speakers (the column speaker) stays on one side; group_by: none turns this off.'
    """
    groups = f"{grouping.counted} ({grouping.origin})"
    copies = counted(grouping.copies, "copy or near copy stays", "copies or near copies stay")
    sentences = []
    if grouping.is_shared:
        sentences.append(f"The same {groups} are on every side, so scores do not cover new ones.")
    elif grouping.is_found:
        sentences.append(f"Each of {groups} stays on one side; group_by: none turns this off.")
    elif grouping.origin == TIME_BLOCKS:
        sentences.append("The same recordings are on every side, so scores do not cover new ones.")
    if grouping.copies:
        sentences.append(f"{copies} with the original.")
    return " ".join(sentences)

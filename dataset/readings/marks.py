"""Turns the marks in columns of tags into 0 and 1, and asks about those that may mean "not known"."""

from cnntune.dataset.readings import headings
from cnntune.dataset.readings.reading import Reading
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.sections.dataset import ImportOptions

NO_COLUMN = "\0"
"""Stands for a tag that one side's table has no column for."""
_ANSWERS = {"absent": "The tag is absent", "present": "The tag is present", "skip": "Leave those samples out"}


def settle_marks(reading: Reading, options: ImportOptions) -> None:
    """Rewrites the reading's labels as 0 and 1. A doubtful mark follows the `uncertain` option, or is asked about."""
    rows = reading.classes
    has_written_no = any(headings.truth(mark) == "0" for row in rows for mark in row)
    # Where "no" is written out, a row without any mark has had its labels withheld.
    withheld = {row for row in rows if has_written_no and not set(row) - {"", NO_COLUMN}}
    doubtful = headings.doubtful_mark({mark for row in rows - withheld for mark in row} - {NO_COLUMN})

    def is_doubtful(mark: str) -> bool:
        if doubtful == "-1":
            return mark.startswith("-")
        return mark == doubtful

    def settled(mark: str) -> str:
        if is_doubtful(mark):
            return "1" if options.uncertain == "present" else "0"
        if mark in ("", NO_COLUMN):
            return "0"
        return headings.truth(mark) or mark

    if doubtful is not None and options.uncertain is None:
        first = next(entry for entry in reading.entries if any(map(is_doubtful, entry.labels)))
        reading.error = reading.error or InputError(
            f"{first.place}: beside 1 and 0, the tags have {doubtful or 'empty cells'}, which may mean that the "
            "answer is not known. Say how to take it.",
            "dataset.uncertain",
            choices=[Answer(label=label, options={"uncertain": value}) for value, label in _ANSWERS.items()],
        )
    if options.uncertain == "skip":
        reading.entries = [entry for entry in reading.entries if not any(map(is_doubtful, entry.labels))]
    plain = {row: tuple(map(settled, row)) for row in rows - withheld}
    plain |= {row: ("",) * len(row) for row in withheld}
    reading.entries = [entry._replace(labels=plain[entry.labels]) for entry in reading.entries]

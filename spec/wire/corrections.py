"""What a user has decided about samples' labels, and the table that holds it."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cnntune.spec.base import RequestBody, Strict
from cnntune.spec.text.spreadsheets import csv_text
from cnntune.spec.wire.datasets import DatasetName

COLUMNS = ("path", "label", "action", "corrected")


class Correction(Strict):
    """One sample's reviewed label, written as in `samples.csv`: tags with | between them, and numbers with spaces.

    >>> Correction(path="roses/7.jpg", label="roses", action="relabel", corrected="tulips").corrected
    'tulips'
    """

    path: Annotated[str, Field(min_length=1)]
    """The sample's path, as in `samples.csv`."""
    label: str | None = None
    """What the data says. If the data has since been given another, the correction is passed over."""
    action: Literal["confirm", "relabel", "drop"] = "relabel"
    """Whether to keep the label, to replace it by `corrected`, or to leave the sample out."""
    corrected: str | None = None
    """The new label."""

    @model_validator(mode="after")
    def _has_new_label(self) -> Self:
        if self.action == "relabel" and self.corrected is None:
            raise ValueError("To relabel a sample, give `corrected`.")
        return self


class CorrectionRequest(RequestBody):
    """Corrections to be saved as a new data set."""

    corrections: Annotated[list[Correction], Field(min_length=1, max_length=100_000)]
    name: DatasetName | None = None
    """The new data set's name. The default is the search's name with " (corrected)"."""


def corrections_csv(corrections: Iterable[Correction]) -> str:
    return csv_text([COLUMNS, *([getattr(each, column) for column in COLUMNS] for each in corrections)])


def merged(earlier: Iterable[Correction], later: Iterable[Correction]) -> list[Correction]:
    """One table with the effect of both, for the user's files, which have the labels from before either."""
    by_path = {each.path: each for each in earlier}
    for correction in later:
        before = by_path.get(correction.path)
        if before is None or before.action != "relabel" or correction.label not in (None, before.corrected):
            by_path[correction.path] = correction
        elif correction.action != "confirm":
            # It changes a label that was itself a correction, so it must name the label that the files have.
            by_path[correction.path] = correction.model_copy(update={"label": before.label})
    return list(by_path.values())

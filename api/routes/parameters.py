"""The parameters that several routes take. The manual's tables are made from each `description`."""

from typing import Annotated

from fastapi import Path, Query

SearchId = Annotated[str, Path(description="The search's id.")]
DatasetId = Annotated[str, Path(description="The data set's id, or one of its names.")]
TrialNumber = Annotated[int, Path(ge=1, lt=2**31, description="The trial's number, counted from 1.")]
SampleIndex = Annotated[int, Path(ge=0, description="The sample's index in the data set, counted from 0.")]

Limit = Annotated[int, Query(ge=1, le=5000, description="The most items in one page.")]
CURSOR_DESCRIPTION = "The `next_cursor` of the page before, to get the page after it."
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,12}_[0-9a-f]+$", description=CURSOR_DESCRIPTION)]
